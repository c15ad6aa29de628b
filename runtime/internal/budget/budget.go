package budget

import (
	"context"
	"slices"
	"sync"
)

// ReadBytes is room for the largest event under the default limits, and a copy of it.
const ReadBytes = 16 << 20

// Budget gives each user the same number of bytes. Its methods may be called at once.
type Budget struct {
	limit int

	mu sync.Mutex
	// accounts holds the users who hold something or wait.
	accounts map[string]*account
}

type account struct {
	held int
	// waiting is served in order.
	waiting []*Hold
}

// Hold is bytes that count against one user. The nil Hold counts nothing.
type Hold struct {
	budget *Budget
	user   string
	// bytes is guarded by the budget's mutex.
	bytes int
	// granted is closed when a hold that had to wait gets its room.
	granted chan struct{}
}

// New makes a budget of limit bytes for each user. One below [ReadBytes] allows one read at a time.
func New(limit int) *Budget { return &Budget{limit: limit, accounts: map[string]*account{}} }

// Reserve waits until the user has room for a read, or ctx ends. A caller who waits
// here without a deadline must have no other hold, or two could wait for each other.
func (b *Budget) Reserve(ctx context.Context, user string) (*Hold, error) {
	h := &Hold{budget: b, user: user, granted: make(chan struct{})}
	b.change(user, func(a *account) { a.waiting = append(a.waiting, h) })
	select {
	case <-h.granted:
		return h, nil
	case <-ctx.Done():
		b.change(user, func(a *account) {
			a.waiting = slices.DeleteFunc(a.waiting, func(other *Hold) bool { return other == h })
			a.held -= h.bytes // it may have been granted just now
		})
		return nil, ctx.Err()
	}
}

// Resize makes the hold count as that many bytes. It never waits: they are in memory already.
func (h *Hold) Resize(bytes int) {
	if h != nil {
		h.budget.change(h.user, func(a *account) { a.held, h.bytes = a.held+bytes-h.bytes, bytes })
	}
}

// Release gives the bytes back. It may be called twice.
func (h *Hold) Release() { h.Resize(0) }

// change edits a user's account, and then grants what it has room for.
func (b *Budget) change(user string, edit func(*account)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.accounts[user]
	if a == nil {
		a = &account{}
		b.accounts[user] = a
	}
	edit(a)
	for len(a.waiting) > 0 && (a.held == 0 || a.held+ReadBytes <= b.limit) {
		next := a.waiting[0]
		a.waiting = slices.Delete(a.waiting, 0, 1)
		a.held, next.bytes = a.held+ReadBytes, ReadBytes
		close(next.granted)
	}
	if a.held == 0 {
		delete(b.accounts, user)
	}
}
