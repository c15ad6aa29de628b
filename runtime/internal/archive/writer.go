package archive

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/transact"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// An import writes small sessions whole, many to a commit. A large one is staged
// under a key that no user can name, and then gets its own key in one commit.
const (
	// stagingLife is how long a staged session outlives its last commit.
	stagingLife = time.Hour
	// importBytes and importSessions bound one commit.
	importBytes    = 1 << 20
	importSessions = 256
	// importPatience is how long an import waits for the locks of running instances.
	importPatience = time.Minute
)

// importedSession is a session on its way into a store.
type importedSession struct {
	key    store.Key
	record store.Record
	state  machine.State
	// blocks and entries have yet to be written, and size is about their bytes.
	blocks  []store.Block
	entries []store.Entry
	size    int
	events  int64
	// lastSeq and lastTime are those of its last event, apart from the endings that a copy adds.
	lastSeq, lastTime int64
	// staged says that earlier parts are stored, and dropped that none shall be.
	staged, dropped bool
	// parts counts those that are stored. The staged record counts them too, in Outputs, so one that a failover has lost is missed.
	parts int64
	// existing is the record that the store had under its key.
	existing store.Record
}

func newImportedSession(key store.Key, state machine.State) *importedSession {
	return &importedSession{key: key, state: state, lastSeq: -1, record: store.Record{Log: transact.NewLogID(time.Now().UnixMilli())}}
}

// stagingKey is the same for each attempt, so that the next one clears what the last has left.
func (a *importedSession) stagingKey() store.Key {
	sum := sha256.Sum256([]byte(a.key.ID + " " + a.key.Space))
	return store.Key{Space: machine.StagingSpace, ID: hex.EncodeToString(sum[:16])}
}

// importWriter writes imported sessions to a store, and never over a session that exists.
type importWriter struct {
	store store.Store
	Transfer
	// whole holds the sessions that wait for a commit.
	whole []*importedSession
	size  int
}

// stage stores what has been read of a session so far, if that is enough for a commit.
func (l *importWriter) stage(ctx context.Context, a *importedSession) error {
	if a.size < importBytes {
		return nil
	}
	defer func() { a.blocks, a.entries, a.size = nil, nil, 0 }()
	if !a.staged && !a.dropped {
		if err := l.flush(ctx); err != nil {
			return err
		}
		if _, err := l.absent(ctx, []*importedSession{a}); err != nil {
			return err
		}
	}
	if a.dropped {
		return nil
	}
	first := !a.staged
	a.staged = true // also if the commit's reply is lost
	defer func() { a.parts++ }()
	return l.update(ctx, []store.Key{a.stagingKey()}, func(tx store.Tx, changes []*store.Change) error {
		c := changes[0]
		if first {
			c.Erase = c.Record.Log
		} else if !a.stagedIn(&c.Record) {
			return a.lostStage()
		}
		c.Write, c.Blocks, c.Entries = store.WriteAll, a.blocks, a.entries
		c.Record = store.Record{Log: a.record.Log, State: []byte("{}")}
		c.Record.Outputs = a.parts + 1
		c.Record.Times[store.NeedsCompaction] = tx.Now() + stagingLife.Milliseconds()
		return nil
	})
}

// stagedIn reports whether a record holds all that has been staged of the session.
func (a *importedSession) stagedIn(r *store.Record) bool {
	return r.Log == a.record.Log && r.Outputs == a.parts
}

func (a *importedSession) lostStage() error {
	return fmt.Errorf("%s was taken over by another import, waited too long for its input, or lost a part in a failover; import it again", describe(a.key))
}

// finish takes a session that has been read to its end.
func (l *importWriter) finish(ctx context.Context, a *importedSession) error {
	if a.dropped {
		l.count(ctx, a)
		return nil
	}
	if l.size >= importBytes || len(l.whole) == importSessions || slices.ContainsFunc(l.whole, func(b *importedSession) bool { return b.key == a.key }) {
		if err := l.flush(ctx); err != nil {
			return err
		}
	}
	if !a.staged {
		l.whole, l.size = append(l.whole, a), l.size+a.size
		return nil
	}
	err := l.update(ctx, []store.Key{a.stagingKey(), a.key}, func(_ store.Tx, changes []*store.Change) error {
		staged := changes[0]
		if !a.stagedIn(&staged.Record) {
			return a.lostStage()
		}
		staged.Write, staged.Record = store.WriteAll, store.Record{}
		a.create(changes[1])
		if a.existing.Exists() {
			staged.Erase = a.record.Log
		}
		return nil
	})
	if err == nil {
		l.count(ctx, a)
	}
	return err
}

// create makes c create the session, unless one is there already.
func (a *importedSession) create(c *store.Change) {
	a.existing = c.Record
	if !a.existing.Exists() {
		c.Write, c.Record, c.Blocks, c.Entries = store.WriteAll, a.record, a.blocks, a.entries
		c.Record.State, c.Labels, c.Unlisted = protocol.AppendJSON(nil, &a.state), a.state.Labels(), a.state.Unlisted
	}
}

// flush commits the sessions that wait.
func (l *importWriter) flush(ctx context.Context) error {
	// Those that exist are found without a lock, which one that streams would seldom yield.
	whole := l.whole
	l.whole, l.size = nil, 0
	sessions, err := l.absent(ctx, whole)
	if err == nil && len(sessions) > 0 {
		err = l.update(ctx, keysOf(sessions), func(_ store.Tx, changes []*store.Change) error {
			for i, a := range sessions {
				a.create(changes[i])
			}
			return nil
		})
	}
	for i := 0; err == nil && i < len(whole); i++ {
		l.count(ctx, whole[i])
	}
	return err
}

// absent drops the sessions that exist, and gives the others.
func (l *importWriter) absent(ctx context.Context, sessions []*importedSession) (rest []*importedSession, err error) {
	if len(sessions) == 0 {
		return nil, nil
	}
	records, err := l.store.Records(ctx, keysOf(sessions))
	if err != nil {
		return nil, err
	}
	for i, a := range sessions {
		a.existing, a.dropped = records[i], records[i].Exists()
		if !a.dropped {
			rest = append(rest, a)
		}
	}
	return rest, nil
}

func keysOf(sessions []*importedSession) (keys []store.Key) {
	for _, a := range sessions {
		keys = append(keys, a.key)
	}
	return keys
}

// count notes what came of a session that has been read to its end.
func (l *importWriter) count(ctx context.Context, a *importedSession) {
	if !a.existing.Exists() {
		l.Sessions++
		l.Events += a.events
	} else if err := l.holds(ctx, a); err != nil {
		l.leaveOut(a.key, err)
	} else {
		l.Present++
	}
}

// holds fails unless the session that was there has all of the imported events. Two
// copies of one session share a thread, and may each have gone on in their own way.
func (l *importWriter) holds(ctx context.Context, a *importedSession) error {
	existing, err := logread.NewSnapshot(l.store, store.Listed{Key: a.key, Record: a.existing})
	if err != nil {
		return err
	}
	reason := protocol.ResetDiverged
	sameThread := a.state.Thread == existing.State.Thread || a.state.Thread == standInThread(existing.State.Thread)
	if sameThread && existing.Next >= a.record.Next {
		if a.lastSeq < 0 {
			return nil
		}
		reason, err = existing.Check(ctx, a.lastSeq, &a.lastTime)
	}
	if reason == protocol.ResetDiverged {
		return errors.New("the store has a session of that name with other events; delete that one first to import this")
	}
	return err
}

// discard erases what has been staged of a session. If that fails, housekeeping will.
func (l *importWriter) discard(ctx context.Context, a *importedSession) {
	if a == nil || !a.staged {
		return
	}
	_ = l.update(ctx, []store.Key{a.stagingKey()}, func(_ store.Tx, changes []*store.Change) error {
		if c := changes[0]; c.Record.Log == a.record.Log {
			c.Write, c.Record, c.Erase = store.WriteAll, store.Record{}, a.record.Log
		}
		return nil
	})
}

// update commits to all of keys or to none, and waits for the locks of running instances.
func (l *importWriter) update(ctx context.Context, keys []store.Key, decide func(store.Tx, []*store.Change) error) error {
	for began := time.Now(); ; time.Sleep(transact.LockedRetryAfter) {
		changes := make([]*store.Change, len(keys))
		for i, key := range keys {
			changes[i] = &store.Change{Key: key}
		}
		err := l.store.Update(ctx, changes, func(tx store.Tx) error {
			for _, c := range changes {
				if c.Err != nil {
					return fmt.Errorf("%s: %w", describe(c.Key), c.Err)
				}
			}
			return decide(tx, changes)
		})
		if !errors.Is(err, store.ErrLocked) || time.Since(began) > importPatience {
			return err
		}
	}
}
