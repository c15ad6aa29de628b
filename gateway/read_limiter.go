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
	// A frame or body of smallBytes or more is large. At most largeReads of one user's are read at a time.
	smallBytes = protocol.AnonymousFrameBytes
	largeReads = 4
	// frameCost is what a frame counts for beside its bytes.
	frameCost = 2 << 10
	// uploadFactor is how much faster files are read, which need no decoding.
	uploadFactor = 8
)

// readLimiter bounds the work and the memory that one user's input takes. Refusing a
// command does not: a ping or a bad frame is no command, and a refusal is work too.
// So input past the rate is left unread for a while, which delays only its sender.
// A nil readLimiter bounds nothing.
type readLimiter struct {
	bytes     *rate.Limiter
	frameCost int
	large     chan struct{}
	// uploads has a rate of its own, so that a user's frames never wait behind their files.
	uploads *readLimiter
}

func newUserReadLimiter(l Limits) *readLimiter {
	// Frames can always come well above the rate of commands, so that those too many are told at once.
	cost := min(frameCost, l.BytesPerSecond/(10*l.CommandsPerSecond))
	uploads := &readLimiter{bytes: perSecond(uploadFactor * l.BytesPerSecond)}
	return &readLimiter{bytes: perSecond(l.BytesPerSecond), frameCost: cost, large: make(chan struct{}, largeReads), uploads: uploads}
}

func (l *readLimiter) forUploads() *readLimiter {
	if l == nil {
		return nil
	}
	return l.uploads
}

// newAnonymousReadLimiter has room for some tokens, and for the frames of a client that does not wait for hello.
func newAnonymousReadLimiter() *readLimiter {
	return &readLimiter{bytes: perSecond(4 * frameCost), frameCost: frameCost, large: make(chan struct{}, 1)}
}

// throttle counts frames and bytes that were read, and waits until the rate allows them or ctx ends.
func (l *readLimiter) throttle(ctx context.Context, frames, size int) {
	if l == nil {
		return
	}
	for cost := frames*l.frameCost + size; cost > 0; cost -= l.bytes.Burst() {
		_ = l.bytes.WaitN(ctx, min(cost, l.bytes.Burst()))
	}
}

// readAll reads a frame or a body. A large one waits its turn, and abort is called if it is
// not whole within timeout. abort must make r fail.
func (l *readLimiter) readAll(ctx context.Context, r io.Reader, timeout time.Duration, abort func()) ([]byte, error) {
	start, err := io.ReadAll(io.LimitReader(r, smallBytes))
	if err != nil || len(start) < smallBytes {
		return start, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(ctx, abort)()
	if l != nil {
		select {
		case l.large <- struct{}{}:
			defer func() { <-l.large }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return io.ReadAll(io.MultiReader(bytes.NewReader(start), r))
}

// throttledReader reads at a readLimiter's rate.
type throttledReader struct {
	ctx     context.Context
	limiter *readLimiter
	io.Reader
}

func (r throttledReader) Read(buf []byte) (int, error) {
	n, err := r.Reader.Read(buf)
	r.limiter.throttle(r.ctx, 0, n)
	return n, err
}
