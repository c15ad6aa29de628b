package runtime

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// An import writes small sessions whole, many to a commit. A large one is staged
// under a key that no user can name, and then gets its own key in one commit.
const (
	stagingSpace = ""
	// stagingLife is how long a staged session outlives its last commit.
	stagingLife = time.Hour
	// importBytes and importSessions bound one commit.
	importBytes    = 1 << 20
	importSessions = 256
	// importPatience is how long an import waits for the locks of running instances.
	importPatience = time.Minute
)

// arrival is a session on its way into a store.
type arrival struct {
	key    Key
	record Record
	thread string
	// blocks and entries have yet to be written, and size is about their bytes.
	blocks  []Block
	entries []Entry
	size    int
	events  int64
	// lastSeq and lastTime are those of its last event, apart from the endings that a copy adds.
	lastSeq, lastTime int64
	// staged says that earlier parts are stored, and dropped that none shall be.
	staged, dropped bool
	// there is the record that the store had under its key.
	there Record
}

func newArrival(key Key, thread string) *arrival {
	return &arrival{key: key, thread: thread, lastSeq: -1, record: Record{Log: newLogID(time.Now().UnixMilli())}}
}

// stagingKey is the same for each attempt, so that the next one clears what the last has left.
func (a *arrival) stagingKey() Key {
	sum := sha256.Sum256([]byte(a.key.ID + " " + a.key.Space))
	return Key{stagingSpace, hex.EncodeToString(sum[:16])}
}

// landing writes arrivals to a store, and never over a session that exists.
type landing struct {
	store Store
	Transfer
	// whole holds the sessions that wait for a commit.
	whole []*arrival
	size  int
}

// stage stores what has been read of a session so far, if that is enough for a commit.
func (l *landing) stage(ctx context.Context, a *arrival) error {
	if a.size < importBytes {
		return nil
	}
	defer func() { a.blocks, a.entries, a.size = nil, nil, 0 }()
	if !a.staged && !a.dropped {
		if err := l.flush(ctx); err != nil {
			return err
		}
		if _, err := l.absent(ctx, []*arrival{a}); err != nil {
			return err
		}
	}
	if a.dropped {
		return nil
	}
	first := !a.staged
	a.staged = true // also if the commit's reply is lost
	return l.update(ctx, []Key{a.stagingKey()}, func(tx Tx, changes []*Change) error {
		c := changes[0]
		if first {
			c.Erase = c.Record.Log
		} else if c.Record.Log != a.record.Log {
			return a.lostStage()
		}
		c.Write, c.Blocks, c.Entries = WriteAll, a.blocks, a.entries
		c.Record = Record{Log: a.record.Log, State: []byte("{}")}
		c.Record.Times[Loose] = tx.Now() + stagingLife.Milliseconds()
		return nil
	})
}

func (a *arrival) lostStage() error {
	return fmt.Errorf("%s was taken over by another import, or waited too long for its input; import it again", a.key.describe())
}

// finish takes a session that has been read to its end.
func (l *landing) finish(ctx context.Context, a *arrival) error {
	if a.dropped {
		l.count(ctx, a)
		return nil
	}
	if l.size >= importBytes || len(l.whole) == importSessions || slices.ContainsFunc(l.whole, func(b *arrival) bool { return b.key == a.key }) {
		if err := l.flush(ctx); err != nil {
			return err
		}
	}
	if !a.staged {
		l.whole, l.size = append(l.whole, a), l.size+a.size
		return nil
	}
	err := l.update(ctx, []Key{a.stagingKey(), a.key}, func(_ Tx, changes []*Change) error {
		staged := changes[0]
		if staged.Record.Log != a.record.Log {
			return a.lostStage()
		}
		staged.Write, staged.Record = WriteAll, Record{}
		if a.land(changes[1]); a.there.Exists() {
			staged.Erase = a.record.Log
		}
		return nil
	})
	if err == nil {
		l.count(ctx, a)
	}
	return err
}

// land makes c create the session, unless one is there already.
func (a *arrival) land(c *Change) {
	if a.there = c.Record; !a.there.Exists() {
		c.Write, c.Record, c.Blocks, c.Entries = WriteAll, a.record, a.blocks, a.entries
	}
}

// flush commits the sessions that wait.
func (l *landing) flush(ctx context.Context) error {
	// Those that exist are found without a lock, which one that streams would seldom yield.
	whole := l.whole
	l.whole, l.size = nil, 0
	arrivals, err := l.absent(ctx, whole)
	if err == nil && len(arrivals) > 0 {
		err = l.update(ctx, keysOf(arrivals), func(_ Tx, changes []*Change) error {
			for i, a := range arrivals {
				a.land(changes[i])
			}
			return nil
		})
	}
	for i := 0; err == nil && i < len(whole); i++ {
		l.count(ctx, whole[i])
	}
	return err
}

// absent drops the arrivals whose sessions exist, and gives the others.
func (l *landing) absent(ctx context.Context, arrivals []*arrival) (rest []*arrival, err error) {
	if len(arrivals) == 0 {
		return nil, nil
	}
	records, err := l.store.Records(ctx, keysOf(arrivals))
	if err != nil {
		return nil, err
	}
	for i, a := range arrivals {
		if a.there, a.dropped = records[i], records[i].Exists(); !a.dropped {
			rest = append(rest, a)
		}
	}
	return rest, nil
}

func keysOf(arrivals []*arrival) (keys []Key) {
	for _, a := range arrivals {
		keys = append(keys, a.key)
	}
	return keys
}

// count notes what came of an arrival that has been read to its end.
func (l *landing) count(ctx context.Context, a *arrival) {
	if !a.there.Exists() {
		l.Sessions++
		l.Events += a.events
	} else if err := l.holds(ctx, a); err != nil {
		l.leaveOut(a.key, err)
	} else {
		l.Present++
	}
}

// holds fails unless the session that was there has all of the arrival's events. Two
// copies of one session share a thread, and may each have gone on in their own way.
func (l *landing) holds(ctx context.Context, a *arrival) error {
	there, err := readFound(l.store, Listed{a.key, a.there})
	if err != nil {
		return err
	}
	reason := protocol.ResetDiverged
	if there.state.Thread == a.thread && there.next >= a.record.Next {
		if a.lastSeq < 0 {
			return nil
		}
		reason, err = there.check(ctx, a.lastSeq, &a.lastTime)
	}
	if reason == protocol.ResetDiverged {
		return errors.New("the store has a session of that name with other events; delete that one first to import this")
	}
	return err
}

// discard erases what has been staged of a session. If that fails, housekeeping will.
func (l *landing) discard(ctx context.Context, a *arrival) {
	if a == nil || !a.staged {
		return
	}
	_ = l.update(ctx, []Key{a.stagingKey()}, func(_ Tx, changes []*Change) error {
		if c := changes[0]; c.Record.Log == a.record.Log {
			c.Write, c.Record, c.Erase = WriteAll, Record{}, a.record.Log
		}
		return nil
	})
}

// update commits to all of keys or to none, and waits for the locks of running instances.
func (l *landing) update(ctx context.Context, keys []Key, decide func(Tx, []*Change) error) error {
	for began := time.Now(); ; time.Sleep(lockedAfter) {
		changes := make([]*Change, len(keys))
		for i, key := range keys {
			changes[i] = &Change{Key: key}
		}
		err := l.store.Update(ctx, changes, func(tx Tx) error {
			for _, c := range changes {
				if c.Err != nil {
					return fmt.Errorf("%s: %w", c.Key.describe(), c.Err)
				}
			}
			return decide(tx, changes)
		})
		if !errors.Is(err, ErrLocked) || time.Since(began) > importPatience {
			return err
		}
	}
}

// abandoned erases a staged session whose import has stopped.
type abandoned struct{ erase }

func (a abandoned) apply(d *decision) protocol.Answer {
	if !d.Record.Exists() || d.Record.Times[Loose] > d.now {
		return protocol.Refusal(errOvertaken)
	}
	return a.erase.apply(d)
}
