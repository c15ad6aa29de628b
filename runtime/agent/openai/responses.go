package openai

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	sdk "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"
)

// NewResponses checks cfg and makes the agent for the Responses API. cfg.URL is as for [New].
// The provider stores nothing: each request holds the conversation, with its encrypted reasoning.
func NewResponses(cfg agent.Config) (runtime.Agent, error) {
	endpoint, err := upstream.New(cfg, "model", "input", "stream", "store", "previous_response_id", "conversation", "background")
	if err != nil {
		return nil, err
	}
	c, options := newClient(endpoint)
	return chat.New("openai-responses", endpoint, &responder{client: c, service: responses.NewResponseService(options...)})
}

// responder is the dialect of the Responses API.
type responder struct {
	client
	service responses.ResponseService
}

func (d *responder) Send(ctx context.Context, request chat.Request) (res *http.Response, err error) {
	params := responses.ResponseNewParams{
		Model: d.endpoint.Model, Instructions: optional(request.System), Store: sdk.Bool(false),
		Include: []responses.ResponseIncludable{responses.ResponseIncludableReasoningEncryptedContent},
	}
	for _, m := range request.Messages {
		params.Input.OfInputItemList = append(params.Input.OfInputItemList, items(m)...)
	}
	for _, tool := range request.Tools {
		params.Tools = append(params.Tools, responses.ToolUnionParam{OfFunction: &responses.FunctionToolParam{
			// Left to itself, this API makes each optional argument a required one.
			Name: tool.Name, Description: optional(tool.Description), Parameters: parameters(tool), Strict: sdk.Bool(false),
		}})
	}
	for _, tool := range d.hosted {
		params.Tools = append(params.Tools, param.Override[responses.ToolUnionParam](tool))
	}
	params.SetExtraFields(d.extras)
	err = d.service.NewStreaming(ctx, params, option.WithResponseInto(&res)).Err()
	return res, err
}

type item = responses.ResponseInputItemUnionParam

// items spells a message. A reply whose items were kept goes back in their order,
// with its calls put in the places left for them.
func items(m chat.Message) (list []item) {
	if m.FromUser {
		return []item{userItem(m)}
	}
	layout := gjson.ParseBytes(m.Private).Array()
	if len(layout) == 0 && m.Text != "" {
		list = append(list, textItem(m.Text, responses.EasyInputMessageRoleAssistant))
	}
	calls := m.Calls
	nextCall := func(itemID string) {
		call := responses.ResponseInputItemParamOfFunctionCall(string(calls[0].Args), calls[0].ID, calls[0].Name)
		call.OfFunctionCall.ID = optional(itemID)
		list, calls = append(list, call), calls[1:]
	}
	for _, kept := range layout {
		if kept.Get("type").Str != "function_call" {
			list = append(list, param.Override[item](json.RawMessage(kept.Raw)))
		} else if len(calls) > 0 {
			nextCall(kept.Get("id").Str)
		}
	}
	for len(calls) > 0 {
		nextCall("")
	}
	for _, call := range m.Calls {
		list = append(list, resultItem(call))
	}
	return list
}

func textItem(text string, role responses.EasyInputMessageRole) item {
	message := responses.ResponseInputItemParamOfMessage(text, role)
	message.OfMessage.Type = responses.EasyInputMessageTypeMessage
	return message
}
