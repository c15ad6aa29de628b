package logqueue

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func TestALineComesOutAsTheTargetWouldHaveWrittenIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var direct, queued strings.Builder
		hook := zerolog.HookFunc(func(e *zerolog.Event, level zerolog.Level, message string) { e.Str("hook", level.String()+message) })
		target := zerolog.New(&direct).Level(zerolog.InfoLevel).With().Str("app", "shop").Logger().Hook(hook)
		log, queue := New(target.Output(&queued))
		for _, l := range []zerolog.Logger{target, log} {
			l.Debug().Msg("below the level")
			l.Info().Str("a\"b", "x\n\"}\x00é").Int64("n", 1<<62).Strs("list", []string{"a"}).Msg("two\nlines")
			l.Error().Err(errors.New("no")).Send()
			_, _ = l.Write([]byte("from the standard logger\n"))
		}
		queue.Flush()
		require.Equal(t, 3, strings.Count(direct.String(), "\n"))
		require.Equal(t, direct.String(), queued.String())
	})
}

// gated takes a line for each value that open gives.
type gated struct {
	open  chan struct{}
	lines []string
}

func (g *gated) Write(p []byte) (int, error) {
	<-g.open
	g.lines = append(g.lines, string(p))
	return len(p), nil
}

func TestABlockedTargetHoldsUpNobodyAndHearsWhereLinesAreMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &gated{open: make(chan struct{})}
		log, queue := New(zerolog.New(out))
		padding, logged := strings.Repeat("x", 64<<10), int64(0)
		flood := func() {
			for range 2 * queueBytes / len(padding) {
				log.Info().Int64("n", logged).Msg(padding)
				logged++
			}
		}
		flood()
		start := time.Now()
		queue.Flush()
		require.Equal(t, flushTimeout, time.Since(start))
		for range 10 {
			out.open <- struct{}{}
		}
		flood()
		close(out.open)
		queue.Flush()

		var next, reported, reports int64
		for _, line := range out.lines {
			if missing := gjson.Get(line, "lines").Int(); missing > 0 {
				next, reported, reports = next+missing, reported+missing, reports+1
				continue
			}
			require.Equal(t, next, gjson.Get(line, "n").Int())
			next++
		}
		require.Equal(t, logged, next)
		require.Equal(t, queue.Dropped(), reported)
		require.GreaterOrEqual(t, reports, int64(2))
		require.LessOrEqual(t, logged-reported, int64(queueBytes/len(padding)+11), "the rest was never held")
		require.Equal(t, flushTimeout.Milliseconds(), gjson.Get(out.lines[1], "delayed_ms").Int())
	})
}
