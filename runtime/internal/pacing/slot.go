package pacing

// Lane is one of the lists that a session can be in, in several at once.
type Lane int

// The lanes.
const (
	// Urgent sessions go into the next commit.
	Urgent Lane = iota
	// Delayed sessions stand in the line, which moves at the budgeted rate.
	Delayed
	lanes
)

// Slot says which lanes a session is in, so that it joins each only once. The session's own
// mutex guards it, also while it is passed to a [Schedule].
type Slot[S any] struct {
	Session S
	in      [lanes]bool
	// Agent says whether the session's agent stands in the line itself.
	Agent AgentState
}

// AgentState is where an agent is in its wait for a turn in the line.
type AgentState uint8

// The states. The committer releases an agent, and the agent sets the others.
const (
	NotWaiting AgentState = iota
	Waiting
	Released
)

// In reports whether the session is in a lane, or was taken from it and has yet to leave.
func (s *Slot[S]) In(lane Lane) bool { return s.in[lane] }

// Leave lets the session join a lane again. Call it for each session of a [Batch].
func (s *Slot[S]) Leave(lane Lane) { s.in[lane] = false }

// Block keeps the session from joining a lane until Leave.
func (s *Slot[S]) Block(lane Lane) { s.in[lane] = true }
