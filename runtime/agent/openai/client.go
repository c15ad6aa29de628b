// Package openai has agents for any server that speaks one of OpenAI's APIs: Chat Completions or Responses.
package openai

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	sdk "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/tidwall/gjson"
)

// VendorURL is the address of OpenAI's own API.
const VendorURL = "https://api.openai.com/v1"

// maxTools is the most that OpenAI takes in one request.
const maxTools = 128

// client is what the dialects of both APIs share.
type client struct {
	endpoint *upstream.Endpoint
	// extras are the configured fields, and hosted the configured tools, which the provider runs.
	extras map[string]any
	hosted []json.RawMessage
}

// newClient also gives the options for one of the SDK's services. A service alone,
// unlike the SDK's client, takes no key from the environment.
func newClient(endpoint *upstream.Endpoint) (client, []option.RequestOption) {
	endpoint.ReadError = readError
	base := endpoint.Base("/chat/completions", "/responses")
	options := []option.RequestOption{option.WithBaseURL(base), option.WithHTTPClient(endpoint), option.WithMaxRetries(0)}
	if key := endpoint.Key; key != "" {
		options = append(options, option.WithAPIKey(key))
		// Azure wants a key in this header, and a token of its login only in the usual one.
		if base != VendorURL+"/" && strings.Count(key, ".") != 2 {
			options = append(options, option.WithHeader("Api-Key", key))
		}
	}
	for name := range endpoint.Query {
		options = append(options, option.WithQuery(name, endpoint.Query.Get(name)))
	}
	c := client{endpoint: endpoint}
	c.extras, c.hosted = endpoint.Extras(param.Omit)
	return c, options
}

func readError(body gjson.Result) upstream.APIError {
	if inner := body.Get("error"); inner.IsObject() {
		body = inner
	}
	var e sdk.Error
	_ = e.UnmarshalJSON([]byte(body.Raw)) // What it cannot read stays empty.
	if !e.JSON.Code.Valid() || body.Get("code").Type != gjson.String {
		e.Code = "" // Some servers repeat the status there.
	}
	if e.Type == "error" {
		e.Type = "" // That is the event's type.
	}
	return upstream.APIError{Type: e.Type, Code: e.Code, Param: e.Param, Message: e.Message}
}

// CheckTool implements [chat.Dialect].
func (c client) CheckTool(_ runtime.Tool, others int) error {
	if others+len(c.hosted) >= maxTools {
		return fmt.Errorf("a request holds at most %d tools", maxTools)
	}
	return nil
}

// parameters gives a tool's schema as the SDK takes it. Each field keeps its bytes, and so its order.
func parameters(tool runtime.Tool) map[string]any {
	fields := map[string]any{}
	for name, value := range gjson.ParseBytes(tool.Schema).Map() {
		fields[name] = json.RawMessage(value.Raw)
	}
	return fields
}

// optional leaves an empty text out of a request.
func optional(text string) param.Opt[string] {
	if text == "" {
		return param.Opt[string]{}
	}
	return sdk.String(text)
}

// readUsage takes the counts of either API, whose names for input and output differ.
func readUsage(reply *chat.Reply, usage gjson.Result, in, out string) {
	if !usage.IsObject() {
		return
	}
	input, output := usage.Get(in+"_tokens").Int(), usage.Get(out+"_tokens").Int()
	// Some servers count reasoning in the total alone.
	output = max(output, usage.Get("total_tokens").Int()-input)
	if input <= 0 && output <= 0 {
		return
	}
	u := &reply.Usage
	u.InputTokens, u.OutputTokens, reply.Counted = input, output, true
	u.CachedTokens = max(usage.Get(in+"_tokens_details.cached_tokens").Int(), usage.Get("prompt_cache_hit_tokens").Int())
	u.CacheWriteTokens = usage.Get(in + "_tokens_details.cache_write_tokens").Int()
	u.ReasoningTokens = usage.Get(out + "_tokens_details.reasoning_tokens").Int()
}
