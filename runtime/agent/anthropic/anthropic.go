// Package anthropic is an agent for Anthropic's Messages API.
package anthropic

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	sdk "github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// VendorURL is the address of Anthropic's own API.
const VendorURL = "https://api.anthropic.com"

// maxTokens fills a field that the API requires. Params can change it.
const maxTokens = 16_384

// New checks cfg and makes the agent. cfg.URL is the API's base, with or without /v1.
func New(cfg agent.Config) (runtime.Agent, error) {
	endpoint, err := upstream.New(cfg, "model", "messages", "stream", "tools")
	if err != nil {
		return nil, err
	}
	base := endpoint.Base("/v1/messages", "/v1")
	options := []option.RequestOption{
		option.WithBaseURL(base), option.WithHTTPClient(endpoint),
		option.WithMaxRetries(0), option.WithStreamIdleTimeout(0), option.WithoutOpenTelemetry(),
	}
	if cfg.Key != "" {
		options = append(options, option.WithAPIKey(cfg.Key))
		if base != VendorURL+"/" {
			// The SDK sends a bearer token, and many compatible servers know only this header.
			options = append(options, option.WithHeader("X-Api-Key", cfg.Key))
		}
	}
	for name := range endpoint.Query {
		options = append(options, option.WithQuery(name, endpoint.Query.Get(name)))
	}
	// The service alone, unlike the SDK's client, takes no key from the environment.
	return chat.New("anthropic", endpoint, &dialect{cfg: cfg, service: sdk.NewMessageService(options...)})
}

type dialect struct {
	cfg     agent.Config
	service sdk.MessageService
}

// Send goes past the SDK's types, so that stored blocks and the configured parameters go out as they are.
func (d *dialect) Send(ctx context.Context, body []byte) (res *http.Response, err error) {
	stream := d.service.NewStreaming(ctx, sdk.MessageNewParams{},
		option.WithRequestBody("application/json", body), option.WithResponseInto(&res))
	return res, stream.Err()
}

type message struct {
	Role    string  `json:"role"`
	Content []block `json:"content"`
}

// block is a part of a message, of any type.
type block struct {
	Type string `json:"type"`
	Text string `json:"text,omitempty"`

	// Thinking is sent even when empty, as it is when the model's thoughts are withheld.
	Thinking  *string `json:"thinking,omitempty"`
	Signature string  `json:"signature,omitempty"`
	Data      string  `json:"data,omitempty"`

	ID    string          `json:"id,omitempty"`
	Name  string          `json:"name,omitempty"`
	Input json.RawMessage `json:"input,omitempty"`

	ToolUseID string `json:"tool_use_id,omitempty"`
	Content   string `json:"content,omitempty"`
	IsError   bool   `json:"is_error,omitempty"`
}

type tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	InputSchema json.RawMessage `json:"input_schema"`
}

func (d *dialect) Request(conversation []chat.Message, tools []runtime.Tool) map[string]any {
	var messages []message
	add := func(role string, blocks ...block) {
		if last := len(messages) - 1; last >= 0 && messages[last].Role == role {
			messages[last].Content = append(messages[last].Content, blocks...)
		} else {
			messages = append(messages, message{role, blocks})
		}
	}
	for _, m := range conversation {
		if m.FromUser {
			add("user", block{Type: "text", Text: m.Text})
			continue
		}
		add("assistant", assistantBlocks(m)...)
		for _, call := range m.Calls {
			add("user", block{Type: "tool_result", ToolUseID: call.ID, Content: call.Result, IsError: call.Failed})
		}
	}
	fields := map[string]any{"model": d.cfg.Model, "max_tokens": maxTokens, "messages": messages}
	if strings.TrimSpace(d.cfg.System) != "" {
		fields["system"] = d.cfg.System
	}
	if len(tools) > 0 {
		offers := make([]tool, len(tools))
		for i, t := range tools {
			offers[i] = tool{t.Name, t.Description, history.Schema(t)}
		}
		fields["tools"] = offers
	}
	return fields
}

// assistantBlocks spells a reply. One with signed thinking goes back in the order
// that the reader kept, with its calls put in the places left for them.
func assistantBlocks(m chat.Message) []block {
	var layout, blocks []block
	if json.Unmarshal(m.Private, &layout) != nil && m.Text != "" {
		layout = []block{{Type: "text", Text: m.Text}}
	}
	calls := m.Calls
	nextCall := func() {
		blocks = append(blocks, block{Type: "tool_use", ID: calls[0].ID, Name: calls[0].Name, Input: calls[0].Args})
		calls = calls[1:]
	}
	for _, b := range layout {
		if b.Type != "tool_use" {
			blocks = append(blocks, b)
		} else if len(calls) > 0 {
			nextCall()
		}
	}
	for len(calls) > 0 {
		nextCall()
	}
	// The API refuses a turn that ends in thinking.
	for len(blocks) > 1 && strings.HasSuffix(blocks[len(blocks)-1].Type, "thinking") {
		blocks = blocks[:len(blocks)-1]
	}
	return blocks
}
