package openai

import (
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// reader reads the chunks of one reply. It walks each once and builds no value
// of it, since this is the path of every token.
type reader struct {
	reply *chat.Reply
	calls callReader
	// named says that the reply has told which model wrote it.
	named            bool
	reasoningContent bool
	details          []*detail
}

func (d *dialect) Reader(reply *chat.Reply) chat.Reader {
	return &reader{reply: reply, calls: callReader{reply: reply}}
}

func (r *reader) Read(chunk gjson.Result) (sign upstream.Sign, err error) {
	var progress, failed bool
	chunk.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "choices":
			value.ForEach(func(_, choice gjson.Result) bool {
				progress, err = r.choice(choice, chunk)
				return false
			})
		case "model":
			if !r.named && value.Str != "" {
				r.named, r.reply.Usage.Model = true, strings.Clone(value.Str)
			}
		case "usage":
			r.usage(value)
		case "x_groq":
			r.usage(value.Get("usage"))
		case "error":
			failed = failed || value.IsObject() || value.Str != ""
		case "object":
			failed = failed || value.Str == "error"
		}
		return true
	})
	switch {
	case failed:
		err = upstream.Reported(chunk)
	case progress && r.reply.Finish != "":
		sign = upstream.Whole
	case progress:
		sign = upstream.Progress
	}
	return sign, err
}

func (r *reader) choice(choice, chunk gjson.Result) (progress bool, err error) {
	var finish string
	choice.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "delta":
			progress, err = r.delta(value)
		case "finish_reason":
			finish = value.Str
		}
		return true
	})
	switch finish {
	case "":
		return progress, err
	case "error":
		return false, upstream.Reported(chunk)
	case "abort", "insufficient_system_resource", "network_error":
		return false, upstream.Incomplete("its finish reason is " + finish)
	case "model_length", "max_tokens":
		finish = chat.FinishLength
	case "tool_calls", "eos":
		finish = chat.FinishStop
	}
	r.reply.Finish = finish
	return true, err
}

func (r *reader) delta(delta gjson.Result) (progress bool, err error) {
	var content, reasoning, calls gjson.Result
	delta.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "content", "refusal":
			if value.Str != "" || value.IsArray() {
				content = value
			}
		case "reasoning_content", "reasoning": // A server that sends both sends the same text in each.
			r.reasoningContent = r.reasoningContent || key.Str == "reasoning_content" && value.Type == gjson.String
			if value.Str != "" {
				reasoning = value
			}
		case "reasoning_details":
			for _, piece := range value.Array() {
				r.addDetail(piece)
				progress = true
			}
		case "tool_calls":
			calls = value
		}
		return true
	})
	progress = r.reply.Reasoning(reasoning) || progress
	progress = r.parts(content, r.reply.Text) || progress
	if calls.IsArray() {
		for _, piece := range calls.Array() {
			if err := r.calls.add(piece); err != nil {
				return false, err
			}
			progress = true
		}
	}
	return progress, nil
}

// parts reads content that is a string, or a list of text and thinking parts.
func (r *reader) parts(content gjson.Result, text func(gjson.Result) bool) (progress bool) {
	if !content.IsArray() {
		return text(content)
	}
	for _, part := range content.Array() {
		progress = r.parts(part.Get("thinking"), r.reply.Reasoning) || progress
		progress = text(part.Get("text")) || progress
	}
	return progress
}

func (r *reader) usage(usage gjson.Result) {
	if !usage.IsObject() {
		return
	}
	input, output := usage.Get("prompt_tokens").Int(), usage.Get("completion_tokens").Int()
	// Some servers count reasoning in the total alone.
	output = max(output, usage.Get("total_tokens").Int()-input)
	if input > 0 || output > 0 {
		r.reply.Usage.InputTokens, r.reply.Usage.OutputTokens, r.reply.Counted = input, output, true
	}
}

// detail is one of OpenRouter's reasoning_details, which hold other vendors' signed thinking.
type detail struct {
	fields map[string]any
	text   upstream.Buffer
	// textField is "text" or "summary" if the detail comes in pieces.
	textField string
	index     string
}

func (r *reader) addDetail(piece gjson.Result) {
	field := strings.TrimPrefix(piece.Get("type").Str, "reasoning.")
	if field != "text" && field != "summary" {
		field = ""
	}
	index := piece.Get("index").Raw
	if n := len(r.details); n == 0 || field == "" || r.details[n-1].textField != field || r.details[n-1].index != index {
		r.details = append(r.details, &detail{fields: map[string]any{}, textField: field, index: index})
	}
	last := r.details[len(r.details)-1]
	piece.ForEach(func(key, value gjson.Result) bool {
		if key.Str == field {
			last.text.Add(value)
		} else if value.String() != "" {
			last.fields[key.Str] = value.Value()
		}
		return true
	})
}

func (r *reader) Private() any {
	if len(r.reply.Calls) == 0 {
		return nil
	}
	kept := private{ReasoningContent: r.reasoningContent}
	var details []map[string]any
	for _, d := range r.details {
		if d.textField != "" {
			d.fields[d.textField] = d.text.String()
		}
		details = append(details, d.fields)
	}
	if details != nil {
		kept.ReasoningDetails = upstream.Marshal(details)
	}
	return kept
}
