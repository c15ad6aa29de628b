package postgres

import (
	"context"
	"encoding/base64"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// A notice is words with spaces between: its sender, and then each changed
// session as base64(space).base64(id), or anySession.
const (
	channel    = "holdfast"
	anySession = "*"
	// nobody is the sender of a notice that no instance skips as its own.
	nobody = "-"
	// noticeBytes is PostgreSQL's limit for a payload.
	noticeBytes = 7999
	// noticeGap lets the keys of several commits share a notice.
	noticeGap = 5 * time.Millisecond
	// maxUntold bounds the keys that wait. More are told as anySession.
	maxUntold     = 1 << 16
	noticeTimeout = 5 * time.Second
)

// notifier tells the other instances of commits. It does so after them, since a
// transaction with a NOTIFY commits under a lock that the whole server shares.
type notifier struct {
	pool       *pgxpool.Pool
	sender     string
	wake, quit chan struct{}
	done       sync.WaitGroup

	mu     sync.Mutex
	untold map[store.Key]struct{}
	// unsure says that a commit failed and may yet have happened, which is news to this instance too.
	unsure bool
}

func (n *notifier) start(pool *pgxpool.Pool, sender string) {
	n.pool, n.sender, n.untold = pool, sender, map[store.Key]struct{}{}
	n.wake, n.quit = make(chan struct{}, 1), make(chan struct{})
	n.done.Go(func() {
		for {
			select {
			case <-n.quit:
				n.flush()
				return
			case <-n.wake:
				n.flush()
				time.Sleep(noticeGap)
			}
		}
	})
}

func (n *notifier) stop() {
	close(n.quit)
	n.done.Wait()
}

func (n *notifier) add(changes []*store.Change, unsure bool) {
	n.mu.Lock()
	n.unsure = n.unsure || unsure
	for _, c := range changes {
		if len(n.untold) < maxUntold {
			n.untold[c.Key] = struct{}{}
		}
	}
	n.mu.Unlock()
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

func (n *notifier) flush() {
	n.mu.Lock()
	keys, sender := n.untold, n.sender
	if n.unsure {
		sender = nobody
	}
	n.untold, n.unsure = map[store.Key]struct{}{}, false
	n.mu.Unlock()
	if len(keys) > 0 {
		// A notice is only a hint, so one that fails is left to the others' polls.
		_ = n.send(context.Background(), encodeNotices(sender, keys)...)
	}
}

func (n *notifier) send(ctx context.Context, notices ...string) error {
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	_, err := n.pool.Exec(ctx, `SELECT pg_notify('`+channel+`', notice) FROM unnest($1::text[]) notice`, notices)
	return err
}

func encodeNotices(sender string, keys map[store.Key]struct{}) (notices []string) {
	if len(keys) >= maxUntold {
		return []string{sender + " " + anySession}
	}
	notice := []byte(sender)
	for k := range keys {
		word := " " + base64.RawStdEncoding.EncodeToString([]byte(k.Space)) + "." + base64.RawStdEncoding.EncodeToString([]byte(k.ID))
		if len(notice)+len(word) > noticeBytes {
			notices, notice = append(notices, string(notice)), notice[:len(sender)]
		}
		notice = append(notice, word...)
	}
	return append(notices, string(notice))
}

// decodeNotice takes any word that it cannot read for anySession.
func decodeNotice(notice string) (sender string, keys []store.Key, all bool) {
	sender, words, _ := strings.Cut(notice, " ")
	for word := range strings.FieldsSeq(words) {
		left, right, ok := strings.Cut(word, ".")
		space, spaceErr := base64.RawStdEncoding.DecodeString(left)
		id, idErr := base64.RawStdEncoding.DecodeString(right)
		if !ok || spaceErr != nil || idErr != nil {
			return sender, nil, true
		}
		keys = append(keys, store.Key{Space: string(space), ID: string(id)})
	}
	return sender, keys, false
}
