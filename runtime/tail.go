package runtime

// tail holds a session's newest events, so that readers who keep up never ask the store.
type tail struct {
	first, next int64
	events      []byte
	// unread counts down the readers that have yet to reach next.
	unread int
}

// append adds events from seq first on. Of the older ones it keeps those that a
// reader is about to need, unless that reader is far behind.
func (t *tail) append(first int64, events []byte, cursors []*Cursor) {
	keep := first
	if t.next == first {
		for _, c := range cursors {
			if c.next >= t.first {
				keep = min(keep, c.next)
			}
		}
	}
	var old []byte
	if keep < first {
		old = skipLines(t.events, keep-t.first)
	}
	if len(old) > tailBytes {
		keep, old = first, nil
	}
	buf := t.events[:0]
	if cap(buf) > tailBytes && cap(buf) > 4*(len(old)+len(events)) {
		buf = nil // one large event does not size the buffer for good
	}
	t.events = append(append(buf, old...), events...)
	t.first, t.next, t.unread = keep, first+countLines(events), len(cursors)
}

// from gives the events from seq on, or nil if the tail does not hold that one.
func (t *tail) from(seq int64) []byte {
	if seq < t.first || seq >= t.next {
		return nil
	}
	return skipLines(t.events, seq-t.first)
}
