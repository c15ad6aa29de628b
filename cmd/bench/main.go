//go:build linux

// Bench measures Holdfast, alone and beside nginx, an AI SDK route, Restate and Centrifuge.
// CONTRIBUTING.md lists what it needs. Run it with `make bench`, or `go run -C cmd/bench . --help`.
//
// # Method
//
// A server has one core, which Centrifuge shares with its Redis. The load has
// another, and a figure is marked when the load used over 90% of that. Holdfast is
// the CGO_ENABLED=0 build with default flags, synced to the disk under --dir. Each
// measurement starts a fresh server on an empty store.
//
// A stream is 50 tokens a second, with one reader on its own socket. Its source is
// the same function in both servers: a goroutine that wakes for each token on a
// fixed schedule, and stamps it with the time at which it was due. Delay counts
// from that time, so a server that falls behind cannot hide it. Each token is
// checked to arrive once and in order. Streams start evenly spread. Once all are
// flowing and have settled, a window takes in every token due in it; one that has
// not come a second after the window's end counts as a second late.
//
// Capacity is the most tokens a second with p99 at or under 200 ms. Streams are
// added 4% at a time, each step held for --window, until a step fails. The figure
// is the last step that passed.
//
// Centrifuge speaks Protobuf, keeps the 100 publications that recovery needs here,
// is spared its pong check and, like Holdfast, keep-alive and multipath TCP. For each row
// it first tries write delays, values of GOGC and its other switches in short probes,
// one change at a time, and keeps each change that helps. The table gives what it
// ended with. Then the servers take turns, in an order that reverses with each
// repeat, and the table gives the median and the range.
//
// The other rows:
//   - token, peak: 1,000 streams start within a second on a new server, through --agent openai
//     from a mock on the load's core, in chunks of 300 bytes. CPU, delay and the kernel's
//     high-water mark count from the first token on, for two windows. nginx is one process
//     that passes the mock's bytes on unbuffered, and logs nothing.
//   - tls: the same, but the mock speaks TLS: HTTP/2 to Holdfast, with 100 streams on a
//     connection, and HTTP/1.1 to nginx, which has no other. Handshakes count too.
//   - tail: the p99 of 100 streams, measured as token is.
//   - minute: capacity over one window of a minute, from a new server's first token on. It is
//     measured once, in steps of 10%, with the peer tuned as for the row joined.
//   - delay: the median with 10 streams. From Holdfast's, the median of an
//     fdatasync of this disk at the same pace is taken off.
//   - idle: the growth of resident memory from no sockets to 10,000, each attached
//     to a session or channel of its own.
//   - reconnect: 10,000 clients start a stream of 100 tokens and drop. When the
//     server is at rest they all come back at once; the time runs until the last has
//     its last token. Each resumes as its server's own client does: from the place
//     that it saw last, with that place's time or epoch, and Holdfast's with ranges.
//   - fanout: server CPU for each token delivered, of one stream to 5,000 readers,
//     within the same p99.
//   - route: the peer is a chat route on Node, with streamText and resumable-stream set up
//     as in the AI SDK's guide. It reads the same mock, shares its core with Redis, and
//     stores no chat. Each reader has the stream from its own request, which sends no token
//     through Redis and is the cheaper way. Once it is warm, streams are added 20 at a time
//     until it falls behind or has 100, and its best step counts. Holdfast's figure is that of
//     the row token.
//   - call, calls: a run is 20 steps in a row, which each give 200 bytes that are checked.
//     For Holdfast a step is a tool call that an agent on Node streams, claims with
//     @holdfast/client/agent and answers, and a user reads each event on a socket. For Restate it
//     is a ctx.run on the same Node, and the user gets the results at the end. Neither has a
//     model or a model's loop, so the agent writes its chunks itself: what the AI SDK spends on
//     a step would be the same behind both. All processes share both cores. After 600 runs to
//     warm up, and some of one user alone, call is that user's median run over its steps, and
//     calls the better of 64 and 256 users. Restate syncs as it does by default, logs only
//     errors, and has one partition, which gives it a better rate here than its default of 24.
//     It runs where it can reach only loopback, and its users come over a Unix socket.
//
// The modes fixed, overload, stalled, greedy, uploads and wide measure Holdfast alone, on the same
// terms. With PostgreSQL, all processes share both cores.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

type cli struct {
	options `embed:""`

	Table    tableCmd    `cmd:"" default:"withargs" help:"Compare with nginx, an AI SDK route, Restate and Centrifuge. This is the default."`
	Fixed    fixedCmd    `cmd:"" help:"Hold a fixed load, and give its throughput, delay, CPU and memory."`
	Overload overloadCmd `cmd:"" help:"Go to twice the capacity, and back."`
	Stalled  stalledCmd  `cmd:"" help:"Time a healthy reader with and without readers that have stopped."`
	Greedy   greedyCmd   `cmd:"" help:"Play users and upstreams who ask too much, and give the peak memory and the delay for another user."`
	Uploads  uploadsCmd  `cmd:"" help:"Upload large files at once, and give the memory and the delay of other sessions' tokens."`
	Wide     wideCmd     `cmd:"" help:"Time each thing that users call, small and large."`
	Peer     peerCmd     `cmd:"" hidden:""`
	Mock     mockCmd     `cmd:"" hidden:""`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var c cli
	var l *lab
	parsed := kong.Parse(&c, kong.Name("bench"), kong.BindTo(ctx, (*context.Context)(nil)),
		kong.BindSingletonProvider(func() (_ *lab, err error) {
			l, err = newLab(ctx, c.options)
			return l, err
		}))
	err := parsed.Run()
	if l != nil {
		l.close()
	}
	parsed.FatalIfErrorf(err)
}
