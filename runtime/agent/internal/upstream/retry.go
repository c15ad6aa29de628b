package upstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// longestWait bounds the pause between attempts. An upstream that asks for more
// fails the run, which is kinder than a run that seems to hang.
const longestWait = time.Minute

// Retry calls attempt until it succeeds, fails for good, or the attempts are used
// up. Before each further try it takes back the turn's output. A last [Fault]
// comes back as a [runtime.RunError] that is safe to show.
func (e *Endpoint) Retry(ctx context.Context, turn *runtime.Turn, attempt func() error) error {
	var last error
	delays := &backoff.ExponentialBackOff{InitialInterval: e.RetryDelay, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: longestWait}
	_, _ = backoff.Retry(ctx, func() (_ struct{}, err error) { // The outcome is in last, unwrapped.
		last = attempt()
		switch fault, ok := errors.AsType[*Fault](last); {
		case !ok || !fault.Passing:
			err = backoff.Permanent(last)
		case fault.Wait > longestWait:
			fault.Message += fmt.Sprintf(" (It asks for a wait of %s.)", fault.Wait.Round(time.Second))
			err = backoff.Permanent(last)
		case fault.Wait > 0:
			err = backoff.RetryAfter(fault.Wait, last)
		default:
			err = last
		}
		return
	}, backoff.WithBackOff(delays), backoff.WithMaxTries(uint(e.Attempts)), backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(_ error, wait time.Duration) {
			turn.Retry()
			fault, _ := errors.AsType[*Fault](last)
			// The message stays out of the log, since a provider may quote the prompt in it.
			e.Log.Warn().Str("run", turn.RunID).Str("code", fault.Code).Dur("wait", wait).Msg("upstream request failed; trying again")
		}))
	if last != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if fault, ok := errors.AsType[*Fault](last); ok {
		return &runtime.RunError{Code: fault.Code, Message: Redact(fault.Message, e.secrets)}
	}
	return last
}
