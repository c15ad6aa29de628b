package store

// Label names a set of sessions, such as those with one status. It is opaque to the store.
type Label [16]byte

// Search asks for the sessions with a label that come after a position, by falling
// Updated, then falling Space, then falling ID.
type Search struct {
	Label Label
	// Space is the one to search. The empty one means all.
	Space string
	After Position
	Limit int
}

// ListChanges names the listed sessions that were given labels, and all that were removed, since a cursor.
type ListChanges struct {
	// Keys may repeat.
	Keys []Key
	// Gap says that the store cannot tell, as when the cursor is empty or old, or more
	// than [MaxListChanges] have changed. Keys is then empty.
	Gap bool
	// Next is the cursor to ask with next.
	Next string
}

// MaxListChanges bounds [ListChanges].Keys.
const MaxListChanges = 1 << 14

// Relabels reports whether a change replaces the session's labels.
func (c *Change) Relabels() bool {
	return c.Write == WriteAll && (c.Labels != nil || !c.Record.Exists())
}

// Relists reports whether a change shows in [ListChanges].
func (c *Change) Relists() bool { return c.Relabels() && !c.Unlisted }
