package store

import (
	"context"
	"errors"
	"math"
)

// Key names a session. Space is any string, NUL bytes and all. The empty space
// belongs to no user; the runtime stages imports there.
type Key struct {
	Space string
	ID    string
}

// LogID names one life of a session: a session that is deleted and used again
// has another. Blocks and entries are kept under it, not under the [Key].
type LogID [16]byte

// Record is what a store keeps of a session beside its log. The zero Record
// stands for a session that does not exist.
type Record struct {
	Log LogID
	// Version is the term of the session's last commit. A [SharedStore] sets it; others leave it 0.
	Version int64
	Progress
	// State is opaque, and small.
	State []byte
	// Updated orders the session list, in Unix milliseconds.
	Updated int64
	// Times holds the session's place in each [Index], or 0 where it is not in it.
	Times [indexes]int64
}

// Exists reports whether r is a stored session's.
func (r *Record) Exists() bool { return r.Log != LogID{} }

// Progress is the part of a [Record] that moves with each delta.
type Progress struct {
	Next     int64 // the seq of the next event
	Time     int64 // of the last event
	Outputs  int64 // the number of the last agent output that was applied
	Streamed int64 // bytes of text in all deltas so far
}

// Index names an ordering of sessions by a time, in Unix milliseconds.
type Index int

// The indexes.
const (
	// Due holds the sessions with unfinished runs, by when each needs attention.
	Due Index = iota
	// NeedsCompaction holds the sessions with blocks to compact, by when to do so.
	NeedsCompaction
	// Oldest holds every session, by the time of the first thing that retention could remove.
	Oldest
	indexes
)

// Never is later than any time in an index that will come.
const Never = math.MaxInt64

// Block is the events from seq First to seq Last, in a form that is opaque to
// the store. A log's blocks never overlap, and Last identifies one.
type Block struct {
	First, Last int64
	Data        []byte
}

// Entry is a named value in a log: a run's record, an approval, private agent data.
type Entry struct {
	// Name is printable ASCII. Entries are ordered by its bytes.
	Name string
	// Seq is the event that the entry belongs to, and is trimmed with.
	Seq int64
	// Value is never empty. In a [Change], nil removes the entry.
	Value []byte
}

// BulkPrefix starts the name of each entry that holds a piece of a file. Their Seq is [Never], and a
// trim need not read them. Removing one takes its bytes off the disk as soon as an Erase would.
const BulkPrefix = "~"

// EntryKey names one entry.
type EntryKey struct {
	Log  LogID
	Name string
}

// Span asks for the blocks that hold any seq from From to To, both included.
type Span struct {
	Log      LogID
	From, To int64
	// MaxBytes ends the read after the block with which the sum of Data reaches it.
	MaxBytes int
	// Reverse reads from To down, and gives the blocks in that order.
	Reverse bool
}

// EntryRange asks for up to Limit entries with From <= Name < To.
type EntryRange struct {
	Log      LogID
	From, To string
	Limit    int
	// MaxBytes, unless 0, ends the read after the entry with which the sum of Value reaches it.
	MaxBytes int
	// Reverse reads from To down, and gives the entries in that order.
	Reverse bool
}

// Listed is a session with its record.
type Listed struct {
	Key    Key
	Record Record
}

// Position is a place in the session list. The zero Position is its start.
type Position struct {
	Updated int64
	// Space counts only in a [Search] of all spaces.
	Space string
	ID    string
}

// Reader reads a store. It shows only what is durable, and everything that an
// Update which has returned wrote. Its methods may be called at once, also
// during an Update, which they do not wait for. The caller owns the results.
// Data that fails the store's own checks gives an error that wraps [ErrDamaged].
type Reader interface {
	// Records gives one record for each key.
	Records(ctx context.Context, keys []Key) ([]Record, error)
	// Blocks gives one list for each span, each read at one instant. An unknown log has no blocks.
	Blocks(ctx context.Context, spans []Span) ([][]Block, error)
	// Entries gives the entries in a range.
	Entries(ctx context.Context, r EntryRange) ([]Entry, error)
	// List gives a space's sessions that come after a position, by falling Updated and then falling ID.
	List(ctx context.Context, space string, after Position, limit int) ([]Listed, error)
	// All gives the sessions of all spaces that come after a key, by the bytes
	// of Space and then of ID. The zero Key is the start. Where Records gives
	// [ErrDamaged], it may give the zero Record, or one whose Progress is behind.
	All(ctx context.Context, after Key, limit int) ([]Listed, error)
}

// Store keeps sessions durably. Package storetest holds the suite that each must pass.
type Store interface {
	Reader
	WebhookQueue
	// Update locks the sessions of changes, whose keys differ, fills in their
	// records, calls decide once, and commits what decide left in changes, all
	// together. It returns once that is durable. If decide fails, nothing is
	// written. After any other error the commit may or may not have happened.
	// Update keeps nothing of changes. One runtime never calls it twice at once.
	Update(ctx context.Context, changes []*Change, decide func(Tx) error) error
	// Scan gives up to limit sessions whose time in an index has come, the
	// earliest first. A time has come if it is at most the store's clock plus
	// offset milliseconds. An offset of [Never] takes in the whole index.
	Scan(ctx context.Context, index Index, offset int64, limit int) ([]Key, error)
	// Find gives sessions by a label. Its cost does not grow with the number of the others.
	Find(ctx context.Context, q Search) ([]Listed, error)
	// ListChanges gives what all instances have committed since a cursor of this store.
	ListChanges(ctx context.Context, cursor string) (ListChanges, error)
	// Snapshot calls read with a view of the store that later commits do not
	// change. That Reader serves one call at a time.
	Snapshot(ctx context.Context, read func(Reader) error) error
	// Ping fails if the store cannot be reached, or with [ErrFormat].
	Ping(ctx context.Context) error
	// Close releases the store, once no other call is in progress.
	Close() error
}

// Tx is an Update in progress.
type Tx interface {
	// Now is the store's clock in Unix milliseconds, read with the locks held.
	Now() int64
	// Term is positive, and greater than that of each earlier Update of the same
	// sessions. A store that is not shared may start again when it is opened.
	Term() int64
	// Values gives each entry's value as it was before this Update, or nil.
	Values(ctx context.Context, keys []EntryKey) ([][]byte, error)
}

// Change is one session's part in an Update. The store applies its fields in
// the order in which they are declared.
type Change struct {
	Key Key
	// Known says that Record is what this process last read or committed. A store
	// that is not shared then need not read it. A shared one always does.
	Known bool
	// Err is set by the store, before decide, for a session that it cannot hand
	// over: one that wraps [ErrLocked] or [ErrDamaged]. The others go on.
	Err error
	// Record goes in to decide as it is stored, and comes out as it shall be.
	Record Record

	// Write says how much decide changed.
	Write Write
	// Labels, unless nil, replace the session's, and say that its row in the list has changed. They
	// differ, need [WriteAll], and must be given again whenever Record.Updated moves.
	Labels []Label
	// Unlisted says that the session is in no list, so that its Labels do not show in [ListChanges].
	Unlisted bool
	// Erase, unless zero, removes all blocks and entries of that log.
	Erase LogID
	// Trim removes the blocks whose Last, and the entries whose Seq, is below it.
	Trim int64
	// Remove removes the blocks with these values of Last.
	Remove []int64
	// Blocks are added to Record.Log, each in place of one with the same Last.
	Blocks []Block
	// Entries are set in Record.Log. Their names differ.
	Entries []Entry
	// Webhooks join the end of the session's line. They need [WriteAll].
	Webhooks []Webhook
}

// Write is the extent of a [Change].
type Write int

// The values of [Write].
const (
	// WriteNothing leaves the session as it is, also one that does not exist.
	WriteNothing Write = iota
	// WriteProgress appends at least one block, and moves only Record.Progress.
	// It happens only to a session that is in the [Due] index.
	WriteProgress
	// WriteAll may change anything. With the zero Record it removes the session,
	// but not its log, which takes Erase.
	WriteAll
)

// SharedStore is a store that several instances use at once. If it can lose its last commits,
// as in a failover, it must not give their terms again.
type SharedStore interface {
	Store
	// Watch calls hint, from one goroutine at a time, with sessions that other
	// instances have changed, until ctx ends. Hints can be lost, so it also calls
	// hint(nil), which means any session, after each gap and at intervals.
	Watch(ctx context.Context, hint func(keys []Key))
	// Changed gives the keys whose Record.Version differs from the one given.
	// A session that does not exist has version 0.
	Changed(ctx context.Context, keys []Key, versions []int64) ([]Key, error)
}

var (
	// ErrLocked says that another instance holds a session. The runtime tries again.
	ErrLocked = errors.New("the session is locked by another instance")
	// ErrDamaged says that stored data is not what was written.
	ErrDamaged = errors.New("stored data is damaged")
)
