package eventlog

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Recent holds the newest durable events of all sessions, so that neither a reader
// who keeps up nor one who was away for a moment asks the store. It is one log in the
// order of the commits, in pages that the garbage collector need not look into. A
// commit's events of one session are a piece, which points back to that session's last.
type Recent struct {
	// Limit bounds the bytes of all pages together.
	Limit int
	// Sessions is the number that are in memory, which its owner keeps current.
	Sessions atomic.Int64
	// floor is the number of the oldest page.
	floor atomic.Int64

	mu    sync.RWMutex
	pages []page
	size  int
}

type page struct {
	data    []byte
	written time.Time
}

const (
	// pageBytes is the size of a page, unless it has one larger piece alone.
	pageBytes = 256 << 10
	// pieceHeader holds the place of the piece before, the first seq, and the size of the events.
	pieceHeader = 8 + 8 + 4
)

// Tail is a session's part of [Recent]. The zero tail is empty.
type Tail struct {
	// The pieces have the events from seq first on and below Next, as far as their pages are kept.
	first, Next int64
	// place is that of the newest piece: its page's number times pageBytes, and its offset.
	place int64
}

// Add adds events from seq first on to a tail, which starts afresh if they do not follow it.
func (r *Recent) Add(t *Tail, first int64, events []byte) {
	if t.Next != first {
		t.first = first
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	size := pieceHeader + len(events)
	if len(r.pages) == 0 || len(r.pages[len(r.pages)-1].data)+size > pageBytes {
		r.addPageLocked(max(size, pageBytes))
	}
	last := len(r.pages) - 1
	p := &r.pages[last]
	place := (r.floor.Load()+int64(last))*pageBytes + int64(len(p.data))
	p.data = binary.LittleEndian.AppendUint64(p.data, uint64(t.place))
	p.data = binary.LittleEndian.AppendUint64(p.data, uint64(first))
	p.data = binary.LittleEndian.AppendUint32(p.data, uint32(len(events)))
	p.data, p.written = append(p.data, events...), time.Time{}
	t.Next, t.place = first+CountLines(events), place
}

// addPageLocked starts a page, in the memory of one that has to go if it can.
func (r *Recent) addPageLocked(size int) {
	var data []byte
	limit := min(r.Limit, max(leastRecentBytes, int(r.Sessions.Load())*recentPerSession))
	for len(r.pages) > 0 && r.size+size > limit {
		data = r.dropPageLocked()
	}
	if cap(data) != size {
		data = make([]byte, 0, size)
	}
	r.pages, r.size = append(r.pages, page{data: data[:0]}), r.size+size
}

func (r *Recent) dropPageLocked() []byte {
	data := r.pages[0].data
	r.pages[0] = page{}
	r.pages, r.size = r.pages[1:], r.size-cap(data)
	r.floor.Add(1)
	return data
}

// Expire drops the pages that have not been written to for [RecentFor]. A page counts as
// written at the first call after the write, which saves [Recent.Add] from reading the clock.
func (r *Recent) Expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := len(r.pages) - 1; i >= 0 && r.pages[i].written.IsZero(); i-- {
		r.pages[i].written = now
	}
	for len(r.pages) > 0 && now.Sub(r.pages[0].written) >= RecentFor {
		r.dropPageLocked()
	}
}

// Holds reports whether anything of a tail is still kept.
func (r *Recent) Holds(t Tail) bool { return t.Next > t.first && t.place/pageBytes >= r.floor.Load() }

// Read appends a tail's events from seq from on and below to, as many as fill a
// frame and at least one. It gives nil if it does not hold the first of them,
// and never more than most bytes.
func (r *Recent) Read(buf []byte, t Tail, from, to int64, most int) []byte {
	if from < t.first || from >= t.Next || t.Next-from > recentEvents {
		return nil
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	parts := make([][]byte, 0, 32) // newest first
	for place, next := t.place, t.Next; next > from; {
		index := place/pageBytes - r.floor.Load()
		if index < 0 {
			return nil
		}
		piece := r.pages[index].data[place%pageBytes:]
		first := int64(binary.LittleEndian.Uint64(piece[8:]))
		if first < to {
			events := piece[pieceHeader:][:binary.LittleEndian.Uint32(piece[16:])]
			parts = append(parts, clipLines(events, first, next, from, to))
		}
		place, next = int64(binary.LittleEndian.Uint64(piece)), first
	}
	start := len(buf)
	for _, events := range slices.Backward(parts) {
		if room := start + min(FrameBytes, most) - len(buf); len(events) >= room {
			size, _ := FitLines(events, room)
			switch read := len(buf) - start; {
			case read+size <= most:
				return append(buf, events[:size]...)
			case read == 0:
				return nil
			}
			return buf
		}
		buf = append(buf, events...)
	}
	return buf
}
