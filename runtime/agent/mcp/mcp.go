// Package mcp offers the tools of Model Context Protocol servers to an agent.
package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"
)

// Options are the optional settings of [Start].
type Options struct {
	// Transport carries each HTTP request. The default is [http.DefaultTransport].
	Transport http.RoundTripper
	// Log hears of servers that start and stop. The default logs nothing.
	Log zerolog.Logger
}

// Toolbox holds running servers.
type Toolbox struct {
	// Tools are those that the servers listed at the start. A tool keeps its own
	// name unless another has it too: then each is "<server>__<tool>".
	Tools []runtime.Tool
	links []*link
}

// Start starts or connects to each server, and fails if any does. ctx bounds only the start.
func Start(ctx context.Context, servers []Server, opts Options) (*Toolbox, error) {
	box := &Toolbox{}
	listed, errs := make([][]*sdk.Tool, len(servers)), make([]error, len(servers))
	var wg sync.WaitGroup
	for i, server := range servers {
		l := newLink(server, opts)
		box.links = append(box.links, l)
		wg.Go(func() { listed[i], errs[i] = l.list(ctx) })
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		box.Close()
		return nil, err
	}
	owners := map[string]int{}
	for _, tool := range slices.Concat(listed...) {
		owners[history.ToolName(tool.Name)]++
	}
	for i, l := range box.links {
		for _, tool := range listed[i] {
			name := history.ToolName(tool.Name)
			if owners[name] > 1 {
				name = freeName(l.Name+"__"+tool.Name, owners)
			}
			box.Tools = append(box.Tools, l.tool(name, tool))
		}
		for _, name := range l.Allow {
			if !slices.ContainsFunc(listed[i], func(tool *sdk.Tool) bool { return tool.Name == name }) {
				l.log.Warn().Str("tool", name).Msg("the MCP file allows a tool that the server does not offer")
			}
		}
	}
	return box, nil
}

// freeName gives a valid name near wanted that is not taken, and takes it.
func freeName(wanted string, taken map[string]int) string {
	base := history.ToolName(wanted)
	name := base
	for n := 2; taken[name] > 0; n++ {
		suffix := fmt.Sprint("_", n)
		name = base[:min(len(base), history.NameBytes-len(suffix))] + suffix
	}
	taken[name]++
	return name
}

// Close stops each server and all that it started, and waits for that. Later calls of the tools fail.
func (b *Toolbox) Close() {
	var wg sync.WaitGroup
	for _, l := range b.links {
		wg.Go(l.close)
	}
	wg.Wait()
}

func (l *link) tool(name string, tool *sdk.Tool) runtime.Tool {
	return runtime.Tool{
		Name: name, Description: tool.Description, Schema: upstream.Marshal(tool.InputSchema),
		// A server's annotations are its own claim, and count for nothing here.
		NeedsApproval: !slices.Contains(l.Allow, tool.Name),
		Run: func(ctx context.Context, call runtime.Invocation) (any, error) {
			result, err := l.call(ctx, tool.Name, call.Args)
			if err != nil {
				return nil, err
			}
			return output(result)
		},
	}
}

// output gives a result's text, or its structured content if it has no other.
func output(result *sdk.CallToolResult) (any, error) {
	var parts []string
	for _, content := range result.Content {
		switch content := content.(type) {
		case *sdk.TextContent:
			parts = append(parts, content.Text)
		case *sdk.ResourceLink:
			parts = append(parts, content.URI)
		case *sdk.EmbeddedResource:
			if resource := content.Resource; resource != nil {
				parts = append(parts, cmp.Or(resource.Text, "[binary resource "+resource.URI+", left out]"))
			}
		case *sdk.ImageContent:
			parts = append(parts, "["+content.MIMEType+" image, left out]")
		case *sdk.AudioContent:
			parts = append(parts, "["+content.MIMEType+" audio, left out]")
		}
	}
	text := strings.Join(parts, "\n")
	var structured json.RawMessage
	if text == "" && result.StructuredContent != nil {
		structured = upstream.Marshal(result.StructuredContent)
	}
	switch {
	case result.IsError:
		return nil, errors.New(cmp.Or(text, string(structured), "the tool failed"))
	case structured != nil:
		return structured, nil
	}
	return text, nil
}
