package postgres

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

const (
	// slowPoll finds the commits whose notice was lost, as when their instance died.
	slowPoll = 5 * time.Second
	// fastPoll stands in for notices while none arrive.
	fastPoll = 200 * time.Millisecond
	// A listener that hears nothing for probeAfter sends itself a notice, and gives it probeWithin to arrive.
	probeAfter  = 5 * time.Second
	probeWithin = 2 * time.Second
	// The wait before listening again doubles from fastPoll up to one of these.
	maxWaitWhenDown = 2 * time.Second
	maxWaitWhenDeaf = 5 * time.Minute
)

var errDeaf = errors.New("LISTEN delivers nothing, as behind a transaction pooler")

// news is what the listener has to tell: whether notices arrive, and which keys, or nil for any.
type news struct {
	listening bool
	keys      []store.Key
}

// Watch implements [store.SharedStore]. It holds one connection of its own.
func (s *Store) Watch(ctx context.Context, hint func(keys []store.Key)) {
	heard := make(chan news)
	var listener sync.WaitGroup
	defer listener.Wait()
	listener.Go(func() {
		s.keepListening(ctx, func(n news) {
			select {
			case heard <- n:
			case <-ctx.Done():
			}
		})
	})
	interval := fastPoll
	poll := time.NewTimer(interval)
	defer poll.Stop()
	for {
		var keys []store.Key
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		case n := <-heard:
			keys, interval = n.keys, fastPoll
			if n.listening {
				interval = slowPoll
			}
		}
		hint(keys)
		if keys == nil {
			poll.Reset(interval)
		}
	}
}

func (s *Store) keepListening(ctx context.Context, tell func(news)) {
	warned, wait := false, fastPoll
	for {
		listening := false
		err := s.listen(ctx, func(notice string) {
			if !listening {
				if warned {
					s.opts.Log.Info().Msg("wake-ups from other instances arrive again")
				}
				listening, warned, wait = true, false, fastPoll
				tell(news{listening: true}) // for what was committed during the gap
			}
			if sender, keys, all := decodeNotice(notice); sender != s.notifier.sender && (all || len(keys) > 0) {
				tell(news{listening: true, keys: keys})
			}
		})
		if ctx.Err() != nil {
			return
		}
		if listening {
			tell(news{})
		}
		if !warned {
			s.opts.Log.Warn().Err(err).Msg("no wake-ups from other instances; polling for their events, which is slower")
			warned = true
		}
		if !errors.Is(err, errDeaf) {
			wait = min(wait, maxWaitWhenDown)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
			wait = min(2*wait, maxWaitWhenDeaf)
		}
	}
}

// listen hands over each notice until the connection fails, or proves deaf.
func (s *Store) listen(ctx context.Context, heard func(notice string)) error {
	config := s.reads.Config().ConnConfig
	config.OnNotification = nil
	opening, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(opening, config)
	if err != nil {
		return err
	}
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), noticeTimeout)
		defer cancel()
		_ = conn.Close(closing)
	}()
	if _, err := conn.Exec(opening, "LISTEN "+channel); err != nil {
		return err
	}
	for {
		if err := s.notifier.send(ctx, s.notifier.sender); err != nil {
			return err
		}
		// The first wait is for the probe. A later one that runs out only calls for the next probe.
		for patience := probeWithin; ; patience = probeAfter {
			waiting, cancel := context.WithTimeout(ctx, patience)
			notice, err := conn.WaitForNotification(waiting)
			cancel()
			if err == nil {
				heard(notice.Payload)
			} else if !pgconn.Timeout(err) || ctx.Err() != nil {
				return err
			} else if patience == probeWithin {
				return errDeaf
			} else {
				break
			}
		}
	}
}
