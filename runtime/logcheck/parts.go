package logcheck

import (
	"fmt"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// begin opens p, which must be new.
func (l *Log) begin(invariant Invariant, p part, e protocol.Event) error {
	l.open[p] = e
	return l.fresh(invariant, p, e)
}

// shut closes p, which must be open.
func (l *Log) shut(invariant Invariant, p part, e protocol.Event) error {
	if err := l.isOpen(invariant, p, e); err != nil {
		return err
	}
	delete(l.open, p)
	l.remember(p, e)
	return nil
}

func (l *Log) isOpen(invariant Invariant, p part, e protocol.Event) error {
	if _, open := l.open[p]; !open {
		return Broken(invariant, fmt.Sprintf("%s %q is not open", p.kind, p.id), l.evidence(p, e)...)
	}
	return nil
}

// fresh notes the first use of an id.
func (l *Log) fresh(invariant Invariant, p part, e protocol.Event) error {
	if p.id == "" {
		return Broken(invariant, "a "+p.kind+" has no id", e)
	}
	if earlier := l.evidence(p, e); len(earlier) > 1 {
		return Broken(invariant, fmt.Sprintf("%s %q appears twice", p.kind, p.id), earlier...)
	}
	l.remember(p, e)
	return nil
}

// remember notes e as the latest event of p. Two generations bound the memory.
func (l *Log) remember(p part, e protocol.Event) {
	if len(l.used) == remembered {
		l.older, l.used = l.used, map[part]protocol.Event{}
	}
	e.Data.Text, e.Data.Args, e.Data.Output = "", nil, nil
	l.used[p] = e
}

// evidence gives e, after the latest earlier event of p if there is one.
func (l *Log) evidence(p part, e protocol.Event) []protocol.Event {
	for _, generation := range []map[part]protocol.Event{l.used, l.older} {
		if earlier, ok := generation[p]; ok {
			return []protocol.Event{earlier, e}
		}
	}
	return []protocol.Event{e}
}
