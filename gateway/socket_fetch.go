package gateway

import (
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway/internal/wire"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// A socket reads the store for one subscription at a time, so a reader that stalls holds
// few frames. Once that read is slow, the next one starts beside it, up to storeReads.
const slowFetch = 100 * time.Millisecond

// fetch reads a subscription's next frame from the store, away from the socket's writer.
// The socket's mutex guards its flags. The writer has the rest once done is set.
type fetch struct {
	sub *subscription
	// sent is the last seq that the client has been sent. The cursor moves on before the frame does.
	sent                int64
	started, slow, done bool

	hold  *runtime.Hold
	buf   *[]byte
	batch runtime.Batch
	err   *protocol.Error
}

// fetchLater leaves a subscription's cursor to a fetch.
func (s *socket) fetchLater(sub *subscription) {
	f := &fetch{sub: sub, sent: sub.cursor.Position()}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A wake-up since the writer took sub is made good by the fetch, which reads later still.
	s.cleanLocked(sub)
	sub.fetching, s.fetches = true, append(s.fetches, f)
	s.startFetchLocked()
}

// startFetchLocked starts the first fetch that waits, if all those before it are slow and still reading.
func (s *socket) startFetchLocked() {
	i := slices.IndexFunc(s.fetches, func(f *fetch) bool { return !f.slow || f.done })
	if i < 0 || i >= storeReads || s.fetches[i].started || s.muted {
		return
	}
	f := s.fetches[i]
	f.started = true
	s.unfinished++
	who := s.who
	s.g.tasks.Submit(func() { s.runFetch(f, who) })
}

func (s *socket) runFetch(f *fetch, who *Principal) {
	f.buf = eventsBuffer(f.sub)
	hold, noRoom := s.g.reserve(s.g.ctx, who)
	if noRoom != nil {
		f.batch.More = s.g.ctx.Err() == nil // it asks again, if the socket is still open
	} else {
		timer := time.AfterFunc(slowFetch, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			f.slow = true
			s.startFetchLocked()
		})
		f.batch, f.err = f.sub.cursor.Next(s.g.ctx, *f.buf)
		timer.Stop()
		hold.Resize(cap(f.batch.Events))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f.hold, f.done = hold, true
	s.finishLocked()
	s.wakeWriterLocked()
}

// doneFetchLocked gives a fetch whose frame can be sent, or nil.
func (s *socket) doneFetchLocked() *fetch {
	for _, f := range s.fetches[:min(len(s.fetches), storeReads)] {
		if f.done {
			return f
		}
	}
	return nil
}

// sendFetched sends what a fetch has read, unless the subscription has ended meanwhile.
func (s *socket) sendFetched(f *fetch) int {
	defer wire.PutBuffer(f.buf)
	s.mu.Lock()
	s.forgetFetchesLocked(func(other *fetch) bool { return other == f })
	woken, active := f.sub.dirty, f.sub.active
	f.sub.fetching, f.sub.dirty = false, false
	if woken {
		s.markDirtyLocked(f.sub)
	}
	s.mu.Unlock()
	if !active {
		return 0
	}
	if f.err != nil {
		return s.drop(f.sub, f.err)
	}
	return s.sendBatch(f.sub, f.buf, &f.batch)
}

func (s *socket) forgetFetchesLocked(match func(*fetch) bool) {
	s.fetches = slices.DeleteFunc(s.fetches, match)
	if len(s.fetches) == 0 {
		s.fetches = nil
	}
	s.startFetchLocked()
}
