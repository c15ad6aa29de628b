// Package machine is the state machine of a session. [Decide] takes a session's
// [State] and some inputs, and gives the new state, the events, the entries to write
// and an answer for each action. Every rule about runs, queues, approvals and leases is here.
//
// An [Input] is an [Action] or an [Output]. An action is a user's command or a piece
// of housekeeping: a type with a method apply. [ActionOf] finds it for a command. An
// output is what an executing agent or tool reports, and counts only under its lease's term.
//
// The state is small, and stored with each change. Anything large or long-lived is an
// entry. A decision that needs an entry which it was not given names it in Missing,
// and is made again once the caller has looked it up. An action that needs slow work,
// such as compiling a schema, hands that to the caller as [Work], and is applied again after it.
//
// The package is pure. It has no clock, lock, context or randomness, and calls no
// store: all that it knows of the world comes in [Env].
package machine
