package machine

import (
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// A copy's endings take seqs that the original gives to other events, and only their
// time tells a reader's cursor in one log from the same cursor in the other. So
// the last millisecond of each second is kept for them, and a runtime steps over it.
const copyEvery = 1000

// IsCopyTime reports whether an event with that time is one of a copy's endings.
func IsCopyTime(t int64) bool { return t%copyEvery == copyEvery-1 }

// copyTime gives the first such millisecond after t.
func copyTime(t int64) int64 { return (t+1)/copyEvery*copyEvery + copyEvery - 1 }

// liveTime gives the first other millisecond from t on.
func liveTime(t int64) int64 {
	if IsCopyTime(t) {
		return t + 1
	}
	return t
}

// Interrupt ends all unfinished runs of a copy. Decide it with Env.InCopy.
type Interrupt struct{}

func (Interrupt) apply(d *Decision) protocol.Answer {
	d.endAll(protocol.RunFailed, protocol.Data{Code: CodeInterrupted, Message: "this copy of the session was made before the run ended"})
	return ack()
}

// Origin says where a fork was taken, as the request did. By it a repeated request is known.
type Origin struct {
	SessionID string `json:"sessionId"`
	protocol.ForkPoint
}

// Fork makes its session a fork, unless that exists. A copy is too large for a decision, so Copy
// writes it to the store while the session is suspended, and the action then looks at what is there.
type Fork struct {
	Origin Origin
	Copy   func() error
	copied bool
}

func (*Fork) traits() Traits { return Traits{Alone: true, Rereads: true} }

func (f *Fork) apply(d *Decision) protocol.Answer {
	switch {
	case d.Record.Exists() && d.State.Origin == f.Origin:
		return ack()
	case d.Record.Exists():
		return refuse(protocol.Conflict, "session %s exists already; choose a new sessionId", d.Key.ID)
	case f.copied:
		return refuse(protocol.Unavailable, "the fork was lost or deleted as it was made; try again")
	}
	return d.suspend(func(func(store.EntryRange) ([]store.Entry, error)) error {
		f.copied = true
		return f.Copy()
	})
}
