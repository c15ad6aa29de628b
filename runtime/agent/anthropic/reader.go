package anthropic

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// reader reads the events of one reply, through each request that it takes after a pause.
type reader struct {
	endpoint *upstream.Endpoint
	reply    *chat.Reply
	blocks   []*openBlock
	// byIndex holds the blocks of this request.
	byIndex map[int64]*openBlock
	// input holds the three parts of the input's count: fresh, written to the cache, and read from it.
	input [3]int64
}

type openBlock struct {
	kind            string
	start           gjson.Result
	text, signature upstream.Buffer // A hosted call's text is its input.
	call            *chat.PendingCall
}

func (d *dialect) Reader(reply *chat.Reply) chat.Reader {
	return &reader{endpoint: d.endpoint, reply: reply, byIndex: map[int64]*openBlock{}}
}

func (r *reader) Read(event gjson.Result) (upstream.StreamState, error) {
	var kind string
	var index int64
	var delta gjson.Result
	event.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "type":
			kind = value.Str
		case "index":
			index = value.Int()
		case "delta":
			delta = value
		}
		return true
	})
	switch b := r.byIndex[index]; kind {
	case "content_block_delta":
		if b == nil {
			return 0, upstream.Incomplete("a block went on that had not begun")
		}
		if b.call == nil {
			return upstream.Token, r.add(b, delta)
		}
		return upstream.Progress, r.add(b, delta)
	case "content_block_start":
		return upstream.Progress, r.start(index, event.Get("content_block"))
	case "content_block_stop":
		if b != nil && hostedCall(b.kind) {
			r.reply.Hosted(b.start.Get("id").Str, b.start.Get("name").Str, b.hostedInput())
		}
		if r.reply.Finish != "" {
			return upstream.KeepAlive, nil
		}
	case "message_start":
		if len(r.byIndex) > 0 {
			return 0, upstream.Incomplete("it began again")
		}
		r.reply.Usage.Model = cmp.Or(event.Get("message.model").Str, r.reply.Usage.Model)
		r.usage(event.Get("message.usage"))
	case "message_delta":
		r.reply.Finish = cmp.Or(chat.FinishReason(delta.Get("stop_reason").Str), r.reply.Finish)
		r.reply.Counted = r.usage(event.Get("usage")) || r.reply.Counted
		if r.reply.Finish != "" {
			return upstream.Whole, nil
		}
	case "message_stop":
		r.reply.Finish = cmp.Or(r.reply.Finish, chat.FinishStop)
		return upstream.Done, nil
	default:
		if kind == "error" || event.Get("error").IsObject() {
			return 0, r.endpoint.Reported(event)
		}
		return upstream.KeepAlive, nil
	}
	return upstream.Progress, nil
}

func hostedCall(kind string) bool   { return strings.HasSuffix(kind, "_tool_use") }
func hostedResult(kind string) bool { return strings.HasSuffix(kind, "_tool_result") }

// hostedInput is what was streamed, or else what the block's start held.
func (b *openBlock) hostedInput() json.RawMessage {
	if input := b.text.String(); upstream.Valid(input) {
		return json.RawMessage(input)
	}
	return json.RawMessage(cmp.Or(b.start.Get("input").Raw, "{}"))
}

func (r *reader) start(index int64, start gjson.Result) (err error) {
	b := &openBlock{kind: start.Get("type").Str, start: start}
	r.blocks, r.byIndex[index] = append(r.blocks, b), b
	if err := r.reply.Hold(len(start.Raw)); err != nil {
		return err
	}
	switch {
	case b.kind == "text":
		r.reply.Cite(start.Get("citations"))
	case b.kind == "tool_use":
		if b.call, err = r.reply.StartCall(); err != nil {
			return err
		}
		b.call.ID, b.call.Name = start.Get("id").Str, start.Get("name").Str
		if input := start.Get("input"); len(input.Map()) > 0 {
			return b.call.AddArgs(input)
		}
	case hostedResult(b.kind):
		result, failure := hostedOutcome(start.Get("content"))
		r.reply.HostedResult(start.Get("tool_use_id").Str, json.RawMessage(result), failure)
	}
	return r.add(b, start)
}

// hostedOutcome gives a result without what is encrypted for the provider.
func hostedOutcome(content gjson.Result) (string, error) {
	if code := content.Get("error_code").Str; code != "" {
		return "null", errors.New(code)
	}
	if content.Get("0.encrypted_content").Exists() {
		content = content.Get("#.{title,url}")
	}
	return cmp.Or(content.Raw, "null"), nil
}

func (r *reader) add(b *openBlock, delta gjson.Result) error {
	switch {
	case b.kind == "text":
		piece := delta.Get("text")
		r.reply.Text(piece)
		if !piece.Exists() {
			r.reply.Cite(delta.Get("citation"))
		}
		return r.reply.Hold(len(b.text.Add(piece)))
	case b.kind == "thinking":
		piece := delta.Get("thinking")
		r.reply.Reasoning(piece)
		return r.reply.Hold(len(b.text.Add(piece)) + len(b.signature.Add(delta.Get("signature"))))
	case b.call != nil:
		return b.call.AddArgs(delta.Get("partial_json"))
	}
	return r.reply.Hold(len(b.text.Add(delta.Get("partial_json"))))
}

// usage takes the counts that an event has. Each is a total so far.
func (r *reader) usage(usage gjson.Result) bool {
	for i, field := range [...]string{"input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"} {
		r.input[i] = cmp.Or(usage.Get(field).Int(), r.input[i])
	}
	u, output := &r.reply.Usage, usage.Get("output_tokens")
	u.InputTokens, u.CacheWriteTokens, u.CachedTokens = r.input[0]+r.input[1]+r.input[2], r.input[1], r.input[2]
	u.OutputTokens = cmp.Or(output.Int(), u.OutputTokens)
	u.ReasoningTokens = cmp.Or(usage.Get("output_tokens_details.thinking_tokens").Int(), u.ReasoningTokens)
	return output.Type == gjson.Number
}

// Private ends a request, and gives the reply's blocks if they hold more than its text and its calls.
// Thinking without a signature is left out.
func (r *reader) Private() chat.Private {
	clear(r.byIndex)
	r.input = [3]int64{}
	var layout []any
	needed := r.reply.Finish == chat.FinishPaused
	for _, b := range r.blocks {
		switch text := b.text.String(); {
		case b.kind == "text" && strings.TrimSpace(text) != "":
			layout = append(layout, keptBlock{Type: b.kind, Text: text})
		case b.kind == "tool_use":
			layout = append(layout, keptBlock{Type: b.kind})
		case b.kind == "thinking" && b.signature.String() != "":
			layout, needed = append(layout, keptBlock{Type: b.kind, Thinking: &text, Signature: b.signature.String()}), true
		case hostedCall(b.kind):
			fields := map[string]json.RawMessage{}
			_ = json.Unmarshal([]byte(b.start.Raw), &fields) // It is an object, since it has a type.
			fields["input"] = b.hostedInput()
			layout, needed = append(layout, fields), true
		case b.kind == "redacted_thinking", hostedResult(b.kind):
			layout, needed = append(layout, json.RawMessage(b.start.Raw)), true
		}
	}
	if !needed {
		return chat.Private{}
	}
	return chat.Private{Data: layout, Bound: true}
}
