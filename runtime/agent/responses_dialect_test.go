package agent_test

import (
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/openai"
	"github.com/tidwall/gjson"
)

func responsesAPI() api {
	return api{
		name: "responses", new: openai.NewResponses, path: "/v1/responses", strict: strictResponses, spell: spellResponses,
		overloaded: `{"type":"error","error":{"type":"server_error","message":"Overloaded, key ` + testKey + `"}}`,
		tooLong:    `{"error":{"message":"Your input exceeds the 8192 tokens of this model.","param":"input","code":"context_length_exceeded"}}`,
		keepAlive:  `{"type":"keepalive"}`,
	}
}

func itemEvent(kind string, index int, item string) string {
	return fmt.Sprintf(`{"type":"response.output_item.%s","output_index":%d,"item":%s}`, kind, index, item)
}

func messageItem(id, text string) string {
	return fmt.Sprintf(`{"type":"message","id":%q,"role":"assistant","content":[{"type":"output_text","text":%s}]}`, id, quote(text))
}

func callItem(c call) string {
	return fmt.Sprintf(`{"type":"function_call","id":"fc_%s","call_id":%q,"name":%q,"arguments":%s}`, c.id, c.id, c.name, quote(c.args))
}

func completed(items ...string) string {
	return `{"type":"response.completed","response":{"status":"completed","output":[` + strings.Join(items, ",") + `],"usage":{"input_tokens":11,"output_tokens":7}}}`
}

func spellResponses(r reply) []string {
	events := []string{`{"type":"response.created","response":{}}`}
	var items []string
	item := func(begun, whole, kind, text string) {
		index := len(items)
		events = append(events, itemEvent("added", index, begun))
		for _, half := range halves(text) {
			events = append(events, fmt.Sprintf(`{"type":"response.%s.delta","item_id":%s,"output_index":%d,"delta":%s}`, kind, gjson.Get(whole, "id").Raw, index, half))
		}
		events, items = append(events, itemEvent("done", index, whole)), append(items, whole)
	}
	if r.thought != "" {
		item(`{"type":"reasoning","id":"rs_1","summary":[],"encrypted_content":"not whole yet"}`,
			fmt.Sprintf(`{"type":"reasoning","id":"rs_1","summary":[{"type":"summary_text","text":%s}],"encrypted_content":%q}`, quote(r.thought), sign(r.thought)),
			"reasoning_summary_text", r.thought)
	}
	if r.text != "" {
		item(`{"type":"message","id":"msg_1","content":[]}`, messageItem("msg_1", r.text), "output_text", r.text)
	}
	for _, c := range r.calls {
		item(callItem(call{c.id, c.name, ""}), callItem(c), "function_call_arguments", c.args)
	}
	last := completed(items...)
	if r.cutOff {
		last = strings.Replace(strings.Replace(last, `"completed"`, `"incomplete","incomplete_details":{"reason":"max_output_tokens"}`, 1), ".completed", ".incomplete", 1)
	}
	return append(events, last)
}

func strictResponses(request gjson.Result) error {
	var calls pairing
	var errs []error
	input, reasoned := request.Get("input").Array(), false
	for i, item := range input {
		switch kind := item.Get("type").Str; kind {
		case "message":
			if reasoned = reasoned && item.Get("role").Str == "assistant"; item.Get("role").Str == "user" {
				errs = append(errs, calls.settled())
			}
			if blank(item.Get("content").String()) {
				errs = append(errs, errors.New("an empty message"))
			}
		case "reasoning":
			reasoned = true
			if i == len(input)-1 || input[i+1].Get("id").Str == "" {
				errs = append(errs, errors.New("reasoning was sent without the item that followed it"))
			}
			summary := item.Get("summary.0.text").Str
			if encrypted := item.Get("encrypted_content").Str; !item.Get("content.0").Exists() && encrypted != sign(summary) && !strings.HasPrefix(encrypted, "gAAAA") {
				errs = append(errs, errors.New("reasoning was not stored, and its encrypted content is missing or altered"))
			}
		case "function_call":
			errs = append(errs, calls.call(item.Get("call_id").Str, item.Get("name").Str, gjson.Parse(item.Get("arguments").Str)))
			if strings.HasPrefix(item.Get("call_id").Str, thoughtfulID) && !reasoned {
				errs = append(errs, errors.New("a call lost its reasoning"))
			}
		case "function_call_output":
			errs = append(errs, calls.result(item.Get("call_id").Str))
		case "web_search_call":
		default:
			errs = append(errs, fmt.Errorf("unknown item %q", kind))
		}
	}
	if request.Get("store").Type != gjson.False || !request.Get("stream").Bool() || request.Get("include.0").Str != "reasoning.encrypted_content" {
		errs = append(errs, errors.New("the request is stored, is not streamed, or does not ask for encrypted reasoning"))
	}
	return errors.Join(append(errs, calls.settled())...)
}
