package runtime

import (
	"context"

	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
)

// watch follows the commits of other instances, for the sessions that are in memory.
func (rt *Runtime) watch(ctx context.Context) {
	compare := make(chan struct{}, 1)
	defer close(compare)
	rt.loops.Go(func() { // so that no hint waits for the comparison
		for range compare {
			rt.refreshKeys(rt.changed(ctx))
		}
	})
	rt.shared.Watch(ctx, func(keys []Key) {
		if keys == nil {
			notify(compare)
		}
		rt.refreshKeys(keys)
	})
}

func (rt *Runtime) refreshKeys(keys []Key) {
	for _, key := range keys {
		rt.mu.Lock()
		s := rt.sessions[key]
		rt.mu.Unlock()
		if s == nil {
			continue
		}
		s.mu.Lock()
		if !s.gone {
			rt.refreshLocked(s)
		}
		s.mu.Unlock()
	}
}

// notify leaves a signal in a channel that holds one, unless one waits there.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// changed asks the store which of the sessions in memory are behind. After an error, the next hint asks again.
func (rt *Runtime) changed(ctx context.Context) []Key {
	var keys []Key
	var versions []int64
	rt.eachSession(func(s *session) {
		keys, versions = append(keys, s.key), append(versions, s.record.Version)
	})
	if len(keys) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	keys, _ = rt.shared.Changed(ctx, keys, versions)
	return keys
}
