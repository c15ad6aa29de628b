package gateway

import (
	"context"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// request is a frame about a session, from any transport.
type request struct {
	who   *Principal
	frame *protocol.Frame
	trace string
	// attach makes the cursor of a resume, or of a prompt on a transport that
	// follows its prompts.
	attach func(runtime.Key) (*runtime.Cursor, *protocol.Error)
	// keep takes the hold on a page of history, to release it once the page has been sent.
	keep func(*runtime.Hold)
}

// dispatch carries out a request, and calls done once with the answer. It waits
// for a read, but not for a command: done may then run later, and must not block.
func (g *Gateway) dispatch(ctx context.Context, req request, done func(protocol.Answer)) {
	f := req.frame
	n := write
	if f.Type == protocol.Resume || f.Type == protocol.History {
		n = read
	}
	key, err := g.authorize(req.who, n, f.SessionID)
	var cursor *runtime.Cursor
	if err == nil && req.attach != nil && (f.Type == protocol.Resume || f.Type == protocol.Prompt) {
		cursor, err = req.attach(key)
	}
	switch {
	case err != nil:
		done(protocol.Refusal(err))
	case f.Type == protocol.Resume:
		done(g.resume(ctx, req, cursor))
	case f.Type == protocol.History:
		done(g.history(ctx, req, key))
	default:
		g.rt.Submit(runtime.Command{Session: key, User: req.who.Sub, Claims: req.who.Claims, Body: f.Command(), Trace: req.trace}, done)
	}
}

func (g *Gateway) history(ctx context.Context, req request, key runtime.Key) protocol.Answer {
	hold, err := g.reserve(ctx, req.who)
	if err != nil {
		return protocol.Refusal(err)
	}
	req.keep(hold)
	answer := g.rt.History(ctx, key, req.frame.HistoryQuery())
	hold.Resize(pageBytes(&answer))
	return answer
}

func (g *Gateway) resume(ctx context.Context, req request, cursor *runtime.Cursor) protocol.Answer {
	hold, err := g.reserve(ctx, req.who) // it reads an event to check its time
	if err != nil {
		return protocol.Refusal(err)
	}
	defer hold.Release()
	head, err := cursor.Resume(ctx, req.frame.ResumeQuery())
	if err != nil {
		return protocol.Refusal(err)
	}
	if observe := g.cfg.Observer.Resumed; observe != nil {
		observe()
	}
	return protocol.Answer{Type: "ack", Head: &head}
}

// await dispatches a request and waits for its answer, with the ids echoed.
func (g *Gateway) await(ctx context.Context, req request) protocol.Answer {
	answer := runtime.Await(context.WithoutCancel(ctx), func(done func(protocol.Answer)) { g.dispatch(ctx, req, done) })
	answer.ID, answer.SessionID = req.frame.ID, req.frame.SessionID
	return answer
}
