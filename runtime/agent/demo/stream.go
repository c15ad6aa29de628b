package demo

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
)

// maxTokens keeps one prompt from filling a disk: about 250 MB.
const maxTokens = 10_000_000

func stream(ctx context.Context, turn *runtime.Turn, args string) error {
	var n, rate int
	if _, err := fmt.Sscan(args, &n, &rate); err != nil || n < 1 || n > maxTokens || rate < 0 {
		return &runtime.RunError{Code: "bad_prompt", Message: fmt.Sprintf("expected /stream N RATE, with N from 1 to %d and RATE from 0", maxTokens)}
	}
	return Stream(ctx, n, rate, turn.Text)
}

// Stream emits n tokens, rate a second, or unpaced if rate is 0. Token i is
// "<i>@<Unix µs at which it was due> ". The schedule is fixed at the start, so a
// reader that measures delay also sees the time by which the source ran late.
func Stream(ctx context.Context, n, rate int, emit func(token string)) error {
	start := time.Now()
	var buf [40]byte
	// Tokens after a cancel are dropped anyway, so looking five times a second will do.
	checkEvery := max(rate/5, 1)
	for i := range n {
		var due time.Time
		if rate == 0 {
			due = time.Now()
		} else {
			due = start.Add(time.Duration(i) * time.Second / time.Duration(rate))
			// A short sleep is not worth a select.
			if wait := time.Until(due); wait < beat {
				time.Sleep(wait)
			} else if err := sleep(ctx, wait); err != nil {
				return err
			}
		}
		if i%checkEvery == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		token := append(strconv.AppendInt(buf[:0], int64(i), 10), '@')
		token = append(strconv.AppendInt(token, due.UnixMicro(), 10), ' ')
		emit(string(token))
	}
	return nil
}
