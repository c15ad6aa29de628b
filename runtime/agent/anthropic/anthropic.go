// Package anthropic is an agent for Anthropic's Messages API.
package anthropic

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	sdk "github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/param"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// VendorURL is the address of Anthropic's own API.
const VendorURL = "https://api.anthropic.com"

// maxTokens fills a field that the API requires. Params can change it.
const maxTokens = 16_384

// New checks cfg and makes the agent. cfg.URL is the API's base, with or without /v1.
func New(cfg agent.Config) (runtime.Agent, error) {
	endpoint, err := upstream.New(cfg, "model", "messages", "stream")
	if err != nil {
		return nil, err
	}
	endpoint.ReadError = readError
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
	d := &dialect{endpoint: endpoint, service: sdk.NewMessageService(options...)}
	d.extras, d.hosted = endpoint.Extras(param.Omit)
	return chat.New("anthropic", endpoint, d)
}

func readError(body gjson.Result) upstream.APIError {
	var e sdk.Error
	_ = e.UnmarshalJSON([]byte(body.Raw)) // What it cannot read stays empty.
	return upstream.APIError{Type: string(e.Type()), Code: string(e.ErrorCode()), Message: e.Message}
}

type dialect struct {
	endpoint *upstream.Endpoint
	service  sdk.MessageService
	// extras are the configured fields, and hosted the configured tools, which the provider runs.
	extras map[string]any
	hosted []json.RawMessage
}

var argumentName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)

func (d *dialect) CheckTool(tool runtime.Tool, _ int) error {
	for _, name := range gjson.GetBytes(tool.Schema, "properties|@keys").Array() {
		if !argumentName.MatchString(name.Str) {
			return fmt.Errorf("its argument %.100q has a name that is not up to 64 of A-Z a-z 0-9 _ . -", name.Str)
		}
	}
	return nil
}

// Send takes the reply past the SDK, since decoding an event into its types costs more than all else that a token needs.
func (d *dialect) Send(ctx context.Context, request chat.Request) (res *http.Response, err error) {
	params := sdk.MessageNewParams{
		Model: d.endpoint.Model, MaxTokens: maxTokens, Messages: messages(request.Messages),
		CacheControl: sdk.NewCacheControlEphemeralParam(),
	}
	if request.System != "" {
		params.System = []sdk.TextBlockParam{{Text: request.System}}
	}
	for _, tool := range request.Tools {
		offer := sdk.ToolParam{Name: tool.Name, InputSchema: param.Override[sdk.ToolInputSchemaParam](tool.Schema)}
		if tool.Description != "" {
			offer.Description = sdk.String(tool.Description)
		}
		params.Tools = append(params.Tools, sdk.ToolUnionParam{OfTool: &offer})
	}
	for _, tool := range d.hosted {
		params.Tools = append(params.Tools, param.Override[sdk.ToolUnionParam](tool))
	}
	params.SetExtraFields(d.extras)
	err = d.service.NewStreaming(ctx, params, option.WithResponseInto(&res)).Err()
	return res, err
}

type block = sdk.ContentBlockParamUnion

// messages spells a conversation, with what one side says in a row as one message.
func messages(conversation []chat.Message) (list []sdk.MessageParam) {
	var user, assistant []block
	flush := func() {
		if user != nil {
			list = append(list, sdk.NewUserMessage(user...))
		}
		if assistant != nil {
			list = append(list, sdk.NewAssistantMessage(assistant...))
		}
		user, assistant = nil, nil
	}
	for _, m := range conversation {
		if m.FromUser {
			if assistant != nil {
				flush()
			}
			user = append(user, userBlocks(m)...)
			continue
		}
		if assistant = append(assistant, assistantBlocks(m)...); len(m.Calls) > 0 {
			flush()
		}
		for _, call := range m.Calls {
			user = append(user, resultBlock(call))
		}
	}
	flush()
	return list
}

// keptBlock is a block of a reply as it is stored, and sent back.
type keptBlock struct {
	Type string `json:"type"`
	Text string `json:"text,omitempty"`
	// Thinking is sent even when empty, as it is when the model's thoughts are withheld.
	Thinking  *string `json:"thinking,omitempty"`
	Signature string  `json:"signature,omitempty"`

	ID    string          `json:"id,omitempty"`
	Name  string          `json:"name,omitempty"`
	Input json.RawMessage `json:"input,omitempty"`
}

// assistantBlocks spells a reply. One whose blocks were kept goes back in their
// order, with its calls put in the places left for them.
func assistantBlocks(m chat.Message) (blocks []block) {
	layout, calls := gjson.ParseBytes(m.Private).Array(), m.Calls
	if len(layout) == 0 && m.Text != "" {
		blocks = append(blocks, sdk.NewTextBlock(m.Text))
	}
	said := len(blocks) // The API refuses a turn that ends in thinking.
	for _, kept := range layout {
		kind := kept.Get("type").Str
		if kind != "tool_use" {
			blocks = append(blocks, param.Override[block](json.RawMessage(kept.Raw)))
		} else if len(calls) > 0 {
			blocks = append(blocks, param.Override[block](keptBlock{Type: kind, ID: calls[0].ID, Name: calls[0].Name, Input: calls[0].Args}))
			calls = calls[1:]
		}
		if !strings.HasSuffix(kind, "thinking") {
			said = len(blocks)
		}
	}
	if len(calls) == 0 {
		return blocks[:said]
	}
	for _, call := range calls {
		blocks = append(blocks, sdk.NewToolUseBlock(call.ID, call.Args, call.Name))
	}
	return blocks
}
