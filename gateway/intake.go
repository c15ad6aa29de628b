package gateway

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"golang.org/x/time/rate"
)

const (
	// smallBytes of each frame or body are read freely, and the rest by largeReads of a user's at a time.
	smallBytes = protocol.AnonymousFrameBytes
	largeReads = 4
	// frameCost is what a frame counts for beside its bytes.
	frameCost = 2 << 10
)

// intake bounds the work and the memory that one user's input takes. Refusing a
// command does not: a ping or a bad frame is no command, and a refusal is work too.
// So input past the rate is left unread for a while, which delays only its sender.
// A nil intake bounds nothing.
type intake struct {
	bytes     *rate.Limiter
	frameCost int
	large     chan struct{}
}

func userIntake(l Limits) *intake {
	// Frames can always come well above the rate of commands, so that those too many are told at once.
	cost := min(frameCost, l.BytesPerSecond/(10*l.CommandsPerSecond))
	return &intake{bytes: perSecond(l.BytesPerSecond), frameCost: cost, large: make(chan struct{}, largeReads)}
}

// anonymousIntake has room for some tokens, and for the frames of a client that does not wait for hello.
func anonymousIntake() *intake {
	return &intake{bytes: perSecond(4 * frameCost), frameCost: frameCost, large: make(chan struct{}, 1)}
}

// pace counts frames and bytes that were read, and waits until the rate allows them or ctx ends.
func (in *intake) pace(ctx context.Context, frames, size int) {
	if in == nil {
		return
	}
	for cost := frames*in.frameCost + size; cost > 0; cost -= in.bytes.Burst() {
		_ = in.bytes.WaitN(ctx, min(cost, in.bytes.Burst()))
	}
}

// readAll reads a frame or a body. A large one waits its turn, and abort is called if it is
// not whole within timeout. abort must make r fail.
func (in *intake) readAll(ctx context.Context, r io.Reader, timeout time.Duration, abort func()) ([]byte, error) {
	start, err := io.ReadAll(io.LimitReader(r, smallBytes))
	if err != nil || len(start) < smallBytes {
		return start, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(ctx, abort)()
	if in != nil {
		select {
		case in.large <- struct{}{}:
			defer func() { <-in.large }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return io.ReadAll(io.MultiReader(bytes.NewReader(start), r))
}

// pacedReader reads at an intake's rate.
type pacedReader struct {
	ctx context.Context
	in  *intake
	io.Reader
}

func (p pacedReader) Read(buf []byte) (int, error) {
	n, err := p.Reader.Read(buf)
	p.in.pace(p.ctx, 0, n)
	return n, err
}
