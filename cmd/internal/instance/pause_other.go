//go:build !unix

package instance

import (
	"context"
	"errors"
	"time"
)

// Signals says whether this system has the signals of Pause and Terminate.
const Signals = false

// Pause is not possible on this system.
func (*Process) Pause(context.Context, time.Duration) error { return errors.ErrUnsupported }
