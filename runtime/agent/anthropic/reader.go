package anthropic

import (
	"cmp"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// reader reads the events of one reply.
type reader struct {
	reply   *chat.Reply
	blocks  []*openBlock
	byIndex map[int64]*openBlock
	started bool
	// input holds the three parts of the input's count: fresh, written to the cache, and read from it.
	input [3]int64
}

type openBlock struct {
	kind            string
	text, signature upstream.Buffer
	// whole is what the block's start held: a call's input, or redacted thinking.
	whole gjson.Result
	call  *chat.PendingCall
}

func (d *dialect) Reader(reply *chat.Reply) chat.Reader {
	return &reader{reply: reply, byIndex: map[int64]*openBlock{}}
}

func (r *reader) Read(event gjson.Result) (upstream.Sign, error) {
	switch event.Get("type").Str {
	case "content_block_delta":
		b := r.byIndex[event.Get("index").Int()]
		if b == nil {
			return 0, upstream.Incomplete("a block went on that had not begun")
		}
		r.add(b, event.Get("delta"))
	case "content_block_start":
		return upstream.Progress, r.start(event.Get("index").Int(), event.Get("content_block"))
	case "content_block_stop":
	case "message_start":
		if r.started && len(r.blocks) > 0 {
			return 0, upstream.Incomplete("it began again")
		}
		r.started = true
		r.reply.Usage.Model = cmp.Or(event.Get("message.model").Str, r.reply.Usage.Model)
		r.usage(event.Get("message.usage"))
	case "message_delta":
		r.reply.Finish = cmp.Or(finishReason(event.Get("delta.stop_reason").Str), r.reply.Finish)
		r.reply.Counted = r.usage(event.Get("usage")) || r.reply.Counted
	case "message_stop":
		r.reply.Finish = cmp.Or(r.reply.Finish, chat.FinishStop)
		for _, b := range r.blocks {
			// The start's input is a placeholder, unless no piece followed it.
			if b.call != nil && b.call.Args.String() == "" && len(b.whole.Map()) > 0 {
				b.call.Args.AddArgs(b.whole)
			}
		}
		return upstream.Done, nil
	case "error":
		return 0, upstream.Reported(event)
	default:
		if event.Get("error").IsObject() {
			return 0, upstream.Reported(event)
		}
		return upstream.KeepAlive, nil
	}
	return upstream.Progress, nil
}

func (r *reader) start(index int64, start gjson.Result) (err error) {
	b := &openBlock{kind: start.Get("type").Str}
	r.blocks, r.byIndex[index] = append(r.blocks, b), b
	switch b.kind {
	case "tool_use":
		if b.call, err = r.reply.StartCall(); err != nil {
			return err
		}
		b.call.ID, b.call.Name, b.whole = start.Get("id").Str, start.Get("name").Str, start.Get("input")
	case "redacted_thinking":
		b.whole = start.Get("data")
	default:
		r.add(b, start)
	}
	return nil
}

func (r *reader) add(b *openBlock, delta gjson.Result) {
	switch b.kind {
	case "text":
		piece := delta.Get("text")
		r.reply.Text(piece)
		b.text.Add(piece)
	case "thinking":
		piece := delta.Get("thinking")
		r.reply.Reasoning(piece)
		b.text.Add(piece)
		b.signature.Add(delta.Get("signature"))
	case "tool_use":
		b.call.Args.AddArgs(delta.Get("partial_json"))
	}
}

// usage takes the counts that an event has. Each is a total so far.
func (r *reader) usage(usage gjson.Result) bool {
	for i, field := range [...]string{"input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"} {
		r.input[i] = cmp.Or(usage.Get(field).Int(), r.input[i])
	}
	r.reply.Usage.InputTokens = r.input[0] + r.input[1] + r.input[2]
	output := usage.Get("output_tokens")
	r.reply.Usage.OutputTokens = cmp.Or(output.Int(), r.reply.Usage.OutputTokens)
	return output.Type == gjson.Number
}

func finishReason(stopReason string) string {
	switch stopReason {
	case "end_turn", "stop_sequence", "tool_use":
		return chat.FinishStop
	case "max_tokens", "model_context_window_exceeded":
		return chat.FinishLength
	case "refusal":
		return chat.FinishFiltered
	}
	return stopReason
}

// Private gives the reply's blocks if any is signed. Thinking without a signature is left out.
func (r *reader) Private() any {
	var layout []block
	var signed bool
	for _, b := range r.blocks {
		switch text := b.text.String(); {
		case b.kind == "text" && strings.TrimSpace(text) != "":
			layout = append(layout, block{Type: b.kind, Text: text})
		case b.kind == "tool_use":
			layout = append(layout, block{Type: b.kind})
		case b.kind == "thinking" && b.signature.String() != "":
			layout, signed = append(layout, block{Type: b.kind, Thinking: &text, Signature: b.signature.String()}), true
		case b.kind == "redacted_thinking":
			layout, signed = append(layout, block{Type: b.kind, Data: b.whole.Str}), true
		}
	}
	if !signed {
		return nil
	}
	return layout
}
