// Package openai is an agent for any server that speaks OpenAI's Chat Completions API.
package openai

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	sdk "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

// VendorURL is the address of OpenAI's own API.
const VendorURL = "https://api.openai.com/v1"

// New checks cfg and makes the agent. cfg.URL is the API's base, which usually ends in /v1.
func New(cfg agent.Config) (runtime.Agent, error) {
	endpoint, err := upstream.New(cfg, "model", "messages", "stream", "tools", "n")
	if err != nil {
		return nil, err
	}
	options := []option.RequestOption{
		option.WithBaseURL(endpoint.Base("/chat/completions")), option.WithHTTPClient(endpoint), option.WithMaxRetries(0),
	}
	if cfg.Key != "" {
		options = append(options, option.WithAPIKey(cfg.Key))
	}
	for name := range endpoint.Query {
		options = append(options, option.WithQuery(name, endpoint.Query.Get(name)))
	}
	// The service alone, unlike the SDK's client, takes no key from the environment.
	return chat.New("openai", endpoint, &dialect{cfg: cfg, service: sdk.NewChatCompletionService(options...)})
}

type dialect struct {
	cfg     agent.Config
	service sdk.ChatCompletionService
}

// Send goes past the SDK's types. They have no place for the fields of other
// servers, and decoding a chunk into them costs more than all else that a token needs.
func (d *dialect) Send(ctx context.Context, body []byte) (res *http.Response, err error) {
	stream := d.service.NewStreaming(ctx, sdk.ChatCompletionNewParams{},
		option.WithRequestBody("application/json", body), option.WithResponseInto(&res))
	return res, stream.Err()
}

type message struct {
	Role string `json:"role"`
	// Content is null only beside calls.
	Content          *string         `json:"content"`
	ReasoningContent *string         `json:"reasoning_content,omitempty"`
	ReasoningDetails json.RawMessage `json:"reasoning_details,omitempty"`
	ToolCalls        []toolCall      `json:"tool_calls,omitempty"`
	ToolCallID       string          `json:"tool_call_id,omitempty"`
}

// toolCall is a call, or without an ID the offer of a tool.
type toolCall struct {
	ID           string          `json:"id,omitempty"`
	Type         string          `json:"type"`
	Function     function        `json:"function"`
	ExtraContent json.RawMessage `json:"extra_content,omitempty"`
}

type function struct {
	Name        string          `json:"name"`
	Arguments   string          `json:"arguments,omitempty"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
}

// private is what a provider wants back on a turn that called tools. Each field
// goes only to a model that sent it, since others refuse it.
type private struct {
	ReasoningContent bool            `json:"reasoningContent,omitempty"`
	ReasoningDetails json.RawMessage `json:"reasoningDetails,omitempty"`
}

func (d *dialect) Request(conversation []chat.Message, tools []runtime.Tool) map[string]any {
	var messages []message
	if d.cfg.System != "" {
		messages = append(messages, message{Role: "system", Content: &d.cfg.System})
	}
	for i, m := range conversation {
		if !m.FromUser {
			messages = appendAssistant(messages, m)
			continue
		}
		if i > 0 && len(conversation[i-1].Calls) > 0 {
			// Mistral, and chat templates that insist on alternation, refuse a user's turn after a tool's.
			messages = append(messages, message{Role: "assistant", Content: new("(interrupted)")})
		}
		messages = append(messages, message{Role: "user", Content: &m.Text})
	}
	fields := map[string]any{"model": d.cfg.Model, "messages": messages, "stream_options": map[string]bool{"include_usage": true}}
	if len(tools) > 0 {
		offers := make([]toolCall, len(tools))
		for i, tool := range tools {
			offers[i] = toolCall{Type: "function", Function: function{Name: tool.Name, Description: tool.Description, Parameters: history.Schema(tool)}}
		}
		fields["tools"] = offers
	}
	return fields
}

func appendAssistant(messages []message, m chat.Message) []message {
	turn := message{Role: "assistant"}
	if m.Text != "" {
		turn.Content = &m.Text
	}
	var kept private
	if len(m.Calls) > 0 && json.Unmarshal(m.Private, &kept) == nil {
		turn.ReasoningDetails = kept.ReasoningDetails
		if kept.ReasoningContent {
			turn.ReasoningContent = &m.Reasoning
		}
	}
	var results []message
	for _, call := range m.Calls {
		turn.ToolCalls = append(turn.ToolCalls, toolCall{
			ID: call.ID, Type: "function", Function: function{Name: call.Name, Arguments: string(call.Args)}, ExtraContent: call.Extra,
		})
		results = append(results, message{Role: "tool", Content: &call.Result, ToolCallID: call.ID})
	}
	return append(append(messages, turn), results...)
}
