package openai

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	sdk "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/param"
)

// New checks cfg and makes the agent for Chat Completions. cfg.URL is the API's base, which usually ends in /v1.
func New(cfg agent.Config) (runtime.Agent, error) {
	endpoint, err := upstream.New(cfg, "model", "messages", "stream", "n")
	if err != nil {
		return nil, err
	}
	c, options := newClient(endpoint)
	return chat.New("openai", endpoint, &completions{client: c, service: sdk.NewChatCompletionService(options...)})
}

// completions is the dialect of Chat Completions.
type completions struct {
	client
	service sdk.ChatCompletionService
	// reasoningField says that the provider has sent reasoning_content. A reply that
	// was cancelled stores nothing, so a session alone may not know.
	reasoningField atomic.Bool
}

// Send takes the reply past the SDK, since decoding a chunk into its types costs more than all else that a token needs.
func (d *completions) Send(ctx context.Context, request chat.Request) (res *http.Response, err error) {
	params := sdk.ChatCompletionNewParams{
		Model: d.endpoint.Model, Messages: d.messages(request),
		StreamOptions: sdk.ChatCompletionStreamOptionsParam{IncludeUsage: sdk.Bool(true)},
	}
	for _, tool := range request.Tools {
		params.Tools = append(params.Tools, sdk.ChatCompletionFunctionTool(sdk.FunctionDefinitionParam{
			Name: tool.Name, Description: optional(tool.Description), Parameters: parameters(tool),
		}))
	}
	for _, tool := range d.hosted {
		params.Tools = append(params.Tools, param.Override[sdk.ChatCompletionToolUnionParam](tool))
	}
	params.SetExtraFields(d.extras)
	err = d.service.NewStreaming(ctx, params, option.WithResponseInto(&res)).Err()
	if fault, ok := errors.AsType[*upstream.Fault](err); ok && pointsToResponses(fault) {
		const advice = " This model needs --agent openai-responses."
		fault.Message, fault.Detail, fault.Suspect = fault.Message+advice, fault.Detail+advice, false
	}
	return res, err
}

func pointsToResponses(fault *upstream.Fault) bool {
	said := strings.ToLower(fault.Detail)
	return !fault.Retryable && (strings.Contains(said, "v1/responses") || strings.Contains(said, "responses api"))
}

func (d *completions) messages(request chat.Request) (messages []sdk.ChatCompletionMessageParamUnion) {
	if request.System != "" {
		messages = append(messages, sdk.SystemMessage(request.System))
	}
	// Once tools are in play, DeepSeek wants the field on each of its turns. Others refuse it.
	inPlay := len(request.Tools) > 0 || slices.ContainsFunc(request.Messages, func(m chat.Message) bool { return len(m.Calls) > 0 })
	reasons := inPlay && (d.reasoningField.Load() || slices.ContainsFunc(request.Messages, func(m chat.Message) bool { return m.ReasoningField }))
	for i, m := range toolFilesToUser(request.Messages) {
		if !m.FromUser {
			messages = append(messages, assistantMessage(m, reasons))
			for _, call := range m.Calls {
				messages = append(messages, sdk.ToolMessage(call.Result, call.ID))
			}
			continue
		}
		if i > 0 && messages[len(messages)-1].OfTool != nil {
			// Mistral, and chat templates that insist on alternation, refuse a user's turn after a tool's.
			filler := "(interrupted)"
			if strings.HasPrefix(m.Text, fromTools) {
				filler = "(waiting for the files)"
			}
			messages = append(messages, assistantMessage(chat.Message{Text: filler}, reasons))
		}
		messages = append(messages, userMessage(m.Files, m.Text))
	}
	return messages
}

// turn is an assistant's message with the fields that other servers add, for which the SDK has no type.
type turn struct {
	Role string `json:"role"`
	// Content is null only beside calls.
	Content          *string         `json:"content"`
	ReasoningContent *string         `json:"reasoning_content,omitempty"`
	ReasoningDetails json.RawMessage `json:"reasoning_details,omitempty"`
	ToolCalls        []toolCall      `json:"tool_calls,omitempty"`
}

type toolCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
	ExtraContent json.RawMessage `json:"extra_content,omitempty"`
}

// private is what a provider wants back on a turn that called tools.
type private struct {
	// ReasoningContent is how format 1 says [chat.Private].ReasoningField.
	ReasoningContent bool            `json:"reasoningContent,omitempty"`
	ReasoningDetails json.RawMessage `json:"reasoningDetails,omitempty"`
}

func assistantMessage(m chat.Message, reasons bool) sdk.ChatCompletionMessageParamUnion {
	if len(m.Calls) == 0 && !reasons {
		return sdk.AssistantMessage(m.Text)
	}
	var kept private
	_ = json.Unmarshal(m.Private, &kept) // There may be none.
	t := turn{Role: "assistant", ReasoningDetails: kept.ReasoningDetails}
	if m.Text != "" {
		t.Content = &m.Text
	}
	if reasons || kept.ReasoningContent {
		t.ReasoningContent = &m.Reasoning
	}
	for _, call := range m.Calls {
		c := toolCall{ID: call.ID, Type: "function", ExtraContent: call.Extra}
		c.Function.Name, c.Function.Arguments = call.Name, string(call.Args)
		t.ToolCalls = append(t.ToolCalls, c)
	}
	return param.Override[sdk.ChatCompletionMessageParamUnion](t)
}
