package agent_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/anthropic"
	"github.com/holdfast-gateway/holdfast/runtime/agent/openai"
	"github.com/tidwall/gjson"
)

// A call whose id begins with thoughtfulID came after thought, which strict providers want back.
const (
	thoughtfulID = "thoughtful"
	thought      = "Let me <think> & see."
)

// api is one upstream protocol, as the tests speak it.
type api struct {
	name   string
	new    func(agent.Config) (runtime.Agent, error)
	path   string
	strict func(gjson.Result) error
	// spell gives the events of a reply.
	spell func(reply) []string
	// overloaded is an error event, and tooLong the body of a refusal.
	overloaded, tooLong, keepAlive string
}

// reply is what a model says, in no dialect.
type reply struct {
	thought, text string
	calls         []call
	cutOff        bool // by the token limit
}

type call struct{ id, name, args string }

func openaiAPI() api {
	return api{
		name: "openai", new: openai.New, path: "/v1/chat/completions", strict: strictOpenAI, spell: spellOpenAI,
		overloaded: `{"error":{"message":"Overloaded, key ` + testKey + `","type":"server_error"}}`,
		tooLong:    `{"error":{"message":"This model's maximum context length is 8192 tokens.","code":"context_length_exceeded"}}`,
		keepAlive:  `{"choices":[{"delta":{"content":""}}]}`,
	}
}

func anthropicAPI() api {
	return api{
		name: "anthropic", new: anthropic.New, path: "/v1/messages", strict: strictAnthropic, spell: spellAnthropic,
		overloaded: `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded, key ` + testKey + `"}}`,
		tooLong:    `{"type":"error","error":{"type":"invalid_request_error","message":"prompt is too long: 9000 tokens > 8192 maximum"}}`,
		keepAlive:  `{"type":"ping"}`,
	}
}

func eachAPI(t *testing.T, test func(*testing.T, api)) {
	t.Parallel()
	for _, a := range []api{openaiAPI(), anthropicAPI(), responsesAPI()} {
		t.Run(a.name, func(t *testing.T) {
			t.Parallel()
			test(t, a)
		})
	}
}

func quote(text string) string {
	raw, _ := json.Marshal(text)
	return string(raw)
}

func sign(thinking string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(thinking))) }

// halves cuts an ASCII text in two, so that a stream can end inside it.
func halves(text string) []string {
	if text == "" {
		return nil
	}
	return []string{quote(text[:len(text)/2]), quote(text[len(text)/2:])}
}

func delta(fields string) string { return `{"choices":[{"index":0,"delta":{` + fields + `}}]}` }

func finish(reason string) string {
	return `{"choices":[{"delta":{},"finish_reason":"` + reason + `"}]}`
}

func spellOpenAI(r reply) []string {
	events := []string{delta(`"role":"assistant","content":""`)}
	for _, half := range halves(r.thought) {
		events = append(events, delta(`"reasoning_content":`+half))
	}
	for _, half := range halves(r.text) {
		events = append(events, delta(`"content":`+half))
	}
	reason := "stop"
	for i, c := range r.calls {
		reason = "tool_calls"
		events = append(events, delta(fmt.Sprintf(`"tool_calls":[{"index":%d,"id":%q,"function":{"name":%q,"arguments":""}}]`, i, c.id, c.name)))
		for _, half := range halves(c.args) {
			events = append(events, delta(fmt.Sprintf(`"tool_calls":[{"index":%d,"function":{"arguments":%s}}]`, i, half)))
		}
	}
	if r.cutOff {
		reason = "length"
	}
	return append(events, finish(reason), `{"choices":[],"usage":{"prompt_tokens":11,"completion_tokens":7}}`, "[DONE]")
}

func spellAnthropic(r reply) []string {
	events := []string{`{"type":"message_start","message":{"usage":{"input_tokens":4,"cache_read_input_tokens":7,"output_tokens":1}}}`}
	index := 0
	block := func(start, kind, field, text string, more ...string) {
		events = append(events, fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":{%s}}`, index, start))
		var deltas []string
		for _, half := range halves(text) {
			deltas = append(deltas, fmt.Sprintf(`"type":%q,%q:%s`, kind, field, half))
		}
		for _, fields := range append(deltas, more...) {
			events = append(events, fmt.Sprintf(`{"type":"content_block_delta","index":%d,"delta":{%s}}`, index, fields))
		}
		events = append(events, fmt.Sprintf(`{"type":"content_block_stop","index":%d}`, index))
		index++
	}
	if r.thought != "" {
		block(`"type":"thinking","thinking":""`, "thinking_delta", "thinking", r.thought, `"type":"signature_delta","signature":`+quote(sign(r.thought)))
	}
	if r.text != "" {
		block(`"type":"text","text":""`, "text_delta", "text", r.text)
	}
	reason := "end_turn"
	for _, c := range r.calls {
		reason = "tool_use"
		block(fmt.Sprintf(`"type":"tool_use","id":%q,"name":%q,"input":{}`, c.id, c.name), "input_json_delta", "partial_json", c.args)
	}
	if r.cutOff {
		reason = "max_tokens"
	}
	return append(events, `{"type":"message_delta","delta":{"stop_reason":"`+reason+`"},"usage":{"output_tokens":7}}`, `{"type":"message_stop"}`)
}
