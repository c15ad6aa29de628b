//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/bench/crowd"
)

// route starts an AI SDK route before the mock. It shares the server's core with its Redis.
func (l *lab) route(ctx context.Context) func(*server) error {
	return func(s *server) error {
		s.dialect = routeDialect{}
		mock, err := l.mock(ctx, s, false)
		if err != nil {
			return err
		}
		redis, err := l.redis(ctx, s)
		if err != nil {
			return err
		}
		command, err := l.node(ctx, "route.ts", on(l.serverCore), mock+"/openai", redis)
		if err != nil {
			return err
		}
		return s.serve(ctx, command)
	}
}

// routeCPU adds streams until the route falls behind or has 100, and gives the least that a token cost it.
func (l *lab) routeCPU(ctx context.Context, t trial) (best reading, err error) {
	const step, most, warmUp = 20, 100, 2 * time.Second
	err = l.loaded(t.start, func(d *load) error {
		for streams, settle := step, warmUp; streams <= most; streams, settle = streams+step, 0 {
			w, err := d.steady(ctx, streams, settle, t.window/3)
			if errors.Is(err, errBehind) && best.Value > 0 {
				return nil
			} else if err != nil {
				return err
			}
			note("  %v", w)
			if best.Value == 0 || w.tokenCPU() < best.Value {
				best = reading{Value: w.tokenCPU(), LoadBound: w.loadBound(), Late: !w.passes(), Detail: w.String()}
			}
			if !w.passes() {
				return nil
			}
		}
		return nil
	})
	return best, err
}

// routeDialect posts a chat's new message, as useChat does.
type routeDialect struct{}

func (routeDialect) stream(name string, tokens, rate int) crowd.Script {
	return crowd.Script{
		Path: "/api/chat", SSE: true, Key: "delta",
		Body: fmt.Appendf(nil, `{"id":%q,"message":{"id":"m","role":"user","parts":[{"type":"text","text":%q}]}}`, name, streamPrompt(tokens, rate)),
		Inspect: func(chunk []byte) (bool, error) {
			if bytes.Contains(chunk, []byte(`"type":"error"`)) {
				return false, fmt.Errorf("the route said %.500s", chunk)
			}
			return false, nil
		},
	}
}
