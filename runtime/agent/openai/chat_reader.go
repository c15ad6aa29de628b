package openai

import (
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// chunkReader reads the chunks of one reply of Chat Completions. It walks each once
// and builds no value of it, since this is the path of every token.
type chunkReader struct {
	dialect *completions
	reply   *chat.Reply
	calls   callReader
	// kept says that strings of the current chunk were kept.
	kept bool
	// named says that the reply has told which model wrote it.
	named bool
	// early says that a finish reason came before the reply's end, so that none can be relied on.
	early bool
	// refused says that some of the text came as a refusal, which ends with "stop" all the same.
	refused          bool
	reasoningContent bool
	details          []*detail
	citedBytes       int
}

func (d *completions) Reader(reply *chat.Reply) chat.Reader {
	return &chunkReader{dialect: d, reply: reply, calls: callReader{reply: reply}}
}

func (r *chunkReader) Read(chunk gjson.Result) (state upstream.StreamState, err error) {
	var failed bool
	var titled, cited gjson.Result
	chunk.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "choices":
			value.ForEach(func(_, choice gjson.Result) bool {
				state, err = r.choice(choice, chunk)
				return false
			})
		case "model":
			if !r.named && value.Str != "" {
				r.named, r.reply.Usage.Model = true, strings.Clone(value.Str)
			}
		case "usage":
			readUsage(r.reply, value, "prompt", "completion")
		case "search_results": // Perplexity's, as is the next
			titled = value
		case "citations":
			cited = value
		case "x_groq":
			readUsage(r.reply, value.Get("usage"), "prompt", "completion")
		case "error":
			failed = failed || value.IsObject() || value.Str != ""
		case "object":
			failed = failed || value.Str == "error"
		}
		return true
	})
	// Each chunk may repeat the lists so far.
	if size := len(titled.Raw) + len(cited.Raw); size != r.citedBytes {
		r.citedBytes = size
		r.reply.Cite(titled)
		r.reply.Cite(cited)
	}
	if failed {
		err = r.dialect.endpoint.Reported(chunk)
	}
	return state, err
}

func (r *chunkReader) choice(choice, chunk gjson.Result) (_ upstream.StreamState, err error) {
	var finish string
	var progress bool
	began := r.reply.Spoke()
	r.kept = false
	choice.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "delta":
			progress, err = r.delta(value)
		case "finish_reason":
			finish = value.Str
		}
		return true
	})
	r.early = r.early || progress && r.reply.Finish != ""
	switch {
	case finish == "error":
		return 0, r.dialect.endpoint.Reported(chunk)
	case finish == "" && progress && !r.kept:
		return upstream.Token, err
	case finish == "" && progress:
		return upstream.Progress, err
	case finish == "":
		return upstream.KeepAlive, err
	}
	// A last chunk's "stop" does not undo what an earlier one said of the same text.
	if r.reply.Finish == "" || r.reply.Finish == chat.FinishStop {
		r.reply.Finish = chat.FinishReason(finish)
	}
	if r.refused {
		r.reply.Finish = chat.FinishFiltered
	}
	if r.early || !began {
		return upstream.MayEnd, err
	}
	return upstream.Whole, err
}

func (r *chunkReader) delta(delta gjson.Result) (progress bool, err error) {
	var content, reasoning, calls gjson.Result
	delta.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "content", "refusal":
			if value.Str != "" || key.Str == "content" && value.Type != gjson.Null && value.Type != gjson.String {
				content, r.refused = value, r.refused || key.Str == "refusal"
			}
		case "reasoning_content", "reasoning": // A server that sends both sends the same text in each.
			if !r.reasoningContent && key.Str == "reasoning_content" && value.Type == gjson.String {
				r.reasoningContent = true
				r.dialect.reasoningField.Store(true)
			}
			if value.Str != "" || value.Type == gjson.Number {
				reasoning = value
			}
		case "reasoning_details":
			for _, piece := range value.Array() {
				r.addDetail(piece)
				progress, r.kept = true, true
			}
			err = r.reply.Hold(len(value.Raw))
		case "annotations":
			r.reply.Cite(value)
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
			progress, r.kept = true, true
		}
	}
	return progress, err
}

// parts reads content that is a piece of text, or one or several text and thinking parts.
func (r *chunkReader) parts(content gjson.Result, text func(gjson.Result) bool) (progress bool) {
	if content.Type != gjson.JSON {
		return text(content)
	}
	for _, part := range content.Array() {
		if !part.Get("type").Exists() && !part.Get("text").Exists() {
			return text(content) // A token that the server has parsed, such as [1].
		}
		progress = r.parts(part.Get("thinking"), r.reply.Reasoning) || progress
		progress = text(part.Get("text")) || progress
	}
	return progress
}

// detail is one of OpenRouter's reasoning_details, which hold other vendors' signed thinking.
type detail struct {
	fields map[string]any
	text   upstream.Buffer
	// textField is "text" or "summary" if the detail comes in pieces.
	textField string
	index     string
}

func (r *chunkReader) addDetail(piece gjson.Result) {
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

func (r *chunkReader) Private() chat.Private {
	kept := chat.Private{ReasoningField: r.reasoningContent}
	var details []map[string]any
	for _, d := range r.details {
		if d.textField != "" {
			d.fields[d.textField] = d.text.String()
		}
		details = append(details, d.fields)
	}
	if details != nil && len(r.reply.Calls) > 0 {
		kept.Data = private{ReasoningDetails: upstream.Marshal(details)}
	}
	return kept
}
