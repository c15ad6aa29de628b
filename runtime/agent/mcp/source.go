package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
)

const (
	// maxTools ends a list whose pages never do, and bounds the names that one server can use up.
	maxTools = 10_000
	// instructionBytes bounds what one server adds to each request's system prompt.
	instructionBytes = 8 << 10
	// relistWait is how long a result waits for the tools that its call has changed.
	relistWait = 5 * time.Second
)

// source keeps the list of one server's tools current.
type source struct {
	*link
	publish func(*source, []runtime.Tool)

	// changes counts the signs that the list is out of date, and wake tells follow of them.
	changes atomic.Int64
	wake    chan struct{}
	// listed holds the count of changes that the last list covers. Who takes it out may list.
	listed chan int64
}

func newSource(server Server, opts Options, publish func(*source, []runtime.Tool)) *source {
	s := &source{publish: publish, wake: make(chan struct{}, 1), listed: make(chan int64, 1)}
	s.link = newLink(server, opts, func() {
		s.changes.Add(1)
		select {
		case s.wake <- struct{}{}:
		default:
		}
	})
	return s
}

// start connects, and gives the first list.
func (s *source) start(ctx context.Context) ([]runtime.Tool, error) {
	if err := s.check(); err != nil {
		return nil, s.errorf("is not set up right: %v", err)
	}
	tools, covered, err := s.list(ctx)
	if err != nil {
		return nil, err
	}
	s.listed <- covered
	s.log.Info().Int("tools", len(tools)).Msg("MCP server is ready")
	for _, name := range s.Allow {
		if !slices.ContainsFunc(tools, func(tool runtime.Tool) bool { return tool.Name == name }) {
			s.log.Warn().Str("tool", name).Msg("the MCP file allows a tool that the server does not offer")
		}
	}
	return tools, nil
}

// follow lists the tools again after each change, until the link closes.
func (s *source) follow() {
	delays := backoff.NewExponentialBackOff()
	for {
		select {
		case <-s.wake:
		case <-s.life.Done():
			return
		}
		if err := s.refresh(s.life); err == nil {
			delays.Reset()
		} else if s.life.Err() == nil {
			s.log.Warn().Err(err).Msg("MCP server's tools stay as they were")
			s.translator.toolsChanged()
		}
		pause(s.life, delays.NextBackOff()) // Also after a success: a server may announce a change with each list.
	}
}

// stale reports whether the tools may have changed since the last list, once a list that is under way has ended.
func (s *source) stale(ctx context.Context) bool {
	select {
	case listed := <-s.listed:
		s.listed <- listed
		return listed != s.changes.Load()
	case <-ctx.Done():
		return true
	}
}

func (s *source) refresh(ctx context.Context) error {
	var listed int64
	select {
	case listed = <-s.listed:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { s.listed <- listed }()
	if listed == s.changes.Load() {
		return nil
	}
	tools, covered, err := s.list(ctx)
	if err == nil {
		listed = covered
		s.publish(s, tools)
	}
	return err
}

// list gives the tools that are offered, under the server's own names, and the count of changes that they cover.
func (s *source) list(ctx context.Context) (tools []runtime.Tool, covered int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	conn, err := s.acquire(ctx)
	if err != nil {
		return nil, 0, err
	}
	defer conn.users.RUnlock()
	covered = s.changes.Load()
	hello := conn.InitializeResult()
	if hello.Capabilities != nil && hello.Capabilities.Tools == nil {
		return nil, covered, nil
	}
	instructions := strings.TrimSpace(hello.Instructions)
	if len(instructions) > instructionBytes {
		instructions = strings.ToValidUTF8(instructions[:instructionBytes-len("…")], "") + "…"
	}
	seen, count := map[string]bool{}, 0
	for tool, err := range conn.Tools(ctx, nil) {
		if err != nil {
			return nil, 0, s.errorf("did not list its tools: %s", describe(err))
		}
		count++
		if count > maxTools {
			return nil, 0, s.errorf("lists more than %d tools", maxTools)
		}
		if !seen[tool.Name] && s.offers(tool.Name) && forModel(tool) {
			tools = append(tools, s.tool(tool, instructions))
			seen[tool.Name] = true
		}
	}
	return tools, covered, nil
}

// forModel is false for a tool that only the server's own app may call, in MCP's words or in OpenAI's.
func forModel(tool *sdk.Tool) bool {
	meta := gjson.ParseBytes(upstream.Marshal(tool.Meta))
	if visibility := meta.Get("ui.visibility"); visibility.Type != gjson.Null {
		return slices.ContainsFunc(visibility.Array(), func(who gjson.Result) bool { return who.Str == "model" })
	}
	return meta.Get("openai/visibility").Str != "private"
}

func (s *source) tool(tool *sdk.Tool, instructions string) runtime.Tool {
	name := tool.Name
	return runtime.Tool{
		Name: name, ID: fmt.Sprintf("%q %s", s.Name, name),
		Description: tool.Description, Schema: upstream.Marshal(tool.InputSchema), Instructions: instructions,
		// A server's annotations are its own claim, and count for nothing here.
		NeedsApproval: !slices.Contains(s.Allow, name),
		Run: func(ctx context.Context, call runtime.Invocation) (any, error) {
			return s.callTool(ctx, name, call.Args)
		},
	}
}

func (s *source) callTool(ctx context.Context, name string, args json.RawMessage) (any, error) {
	before := s.changes.Load()
	result, err := s.call(ctx, name, args)
	if err != nil {
		return nil, err
	}
	if s.changes.Load() != before { // The model's next step should see the tools that this call brought.
		ctx, cancel := context.WithTimeout(ctx, relistWait)
		defer cancel()
		_ = s.refresh(ctx) // The next try logs why.
	}
	return output(result)
}
