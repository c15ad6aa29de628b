package upstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/rs/zerolog"
)

// longestWait bounds the pause between attempts. An upstream that asks for more
// fails the run, which is kinder than a run that seems to hang.
const longestWait = time.Minute

// awayWait bounds the pause before an upstream that was not there is tried again.
const awayWait = 5 * time.Second

// Retry calls attempt until it succeeds, fails for good, or the attempts are used up.
// The tries of an upstream that is away are bounded by the time that it may be away instead.
// Before each further try it takes back the turn's output, and tells users of the wait.
// Each [Fault] is logged, and the last comes back as a [runtime.RunError] that is safe to show.
func (e *Endpoint) Retry(ctx context.Context, turn *runtime.Turn, attempt func() error) error {
	delays := backoff.ExponentialBackOff{InitialInterval: e.RetryDelay, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: longestWait}
	awayDelays := delays
	failures, lastThere := 0, time.Now()
	for n := 1; ; n++ {
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		fault, ok := errors.AsType[*Fault](err)
		if !ok {
			return err
		}
		if fault.Wait > longestWait {
			fault.Retryable = false
			fault.Message += fmt.Sprintf(" It asks for a wait of %s.", fault.Wait.Round(time.Second))
		}
		var wait time.Duration
		if fault.Away {
			wait = min(awayDelays.NextBackOff(), awayWait)
		} else {
			wait, failures, lastThere = delays.NextBackOff(), failures+1, time.Now()
		}
		if !fault.Retryable || failures >= e.Attempts || time.Since(lastThere) >= e.Wait && fault.Away {
			e.Describe(e.Log.Error(), turn, fault).Msg("upstream request failed")
			return &runtime.RunError{Code: fault.Code, Message: Redact(fault.Message, e.secrets), Reason: Redact(fault.Reason, e.secrets)}
		}
		if fault.Wait > 0 {
			wait = fault.Wait
		}
		e.Describe(e.Log.Warn(), turn, fault).Dur("wait", wait).Msg("upstream request failed; trying again")
		turn.Retry()
		turn.Retrying(n+1, fault.Code, time.Now().Add(wait))
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Describe adds a fault to a line of the log, without secrets, and without the prompt, which a provider may quote.
func (e *Endpoint) Describe(line *zerolog.Event, turn *runtime.Turn, fault *Fault) *zerolog.Event {
	detail := withoutWords(Redact(fault.Error(), e.secrets), turn.Prompt, longWord)
	if fault.Hint != "" {
		line.Str("hint", fault.Hint)
	}
	return line.Str("space", turn.Session.Space).Str("session", turn.Session.ID).Str("run", turn.RunID).
		Str("code", fault.Code).Str("detail", detail)
}
