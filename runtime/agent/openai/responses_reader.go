package openai

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"
)

// eventReader reads the events of one response. Each item comes in deltas, whole when it is
// done, and whole again at the end. Servers leave out any of these, so each adds what is new.
type eventReader struct {
	endpoint *upstream.Endpoint
	reply    *chat.Reply
	items    []*outputItem
	refused  bool
	// wrote and thought are where the last text and the last reasoning came from.
	wrote, thought source
}

// source is an item, and a part of its summary.
type source struct {
	item *outputItem
	part int64
}

type outputItem struct {
	id    string
	index int64
	// streamed says that its text or reasoning has been logged, and done is the item once it is whole.
	streamed bool
	done     gjson.Result
	call     *chat.PendingCall
}

func (d *responder) Reader(reply *chat.Reply) chat.Reader {
	return &eventReader{endpoint: d.endpoint, reply: reply}
}

var paragraph = gjson.Parse(`"\n\n"`)

func (r *eventReader) Read(event gjson.Result) (upstream.StreamState, error) {
	var kind, id string
	var delta, item, response gjson.Result
	index, part, failed := int64(-1), int64(0), false
	event.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "type":
			kind = value.Str
		case "item_id":
			id = value.Str
		case "output_index":
			index = value.Int()
		case "summary_index":
			part = value.Int()
		case "delta", "arguments":
			delta = value
		case "item":
			item = value
		case "response":
			response = value
		case "error":
			failed = value.Type != gjson.Null
		}
		return true
	})
	switch kind = strings.TrimPrefix(kind, "response."); kind {
	case "output_text.delta", "refusal.delta":
		r.refused = r.refused || kind == "refusal.delta"
		r.say(&r.wrote, source{item: r.find(id, index)}, delta)
		return upstream.Token, nil
	case "output_text.annotation.added":
		r.reply.Cite(event.Get("annotation"))
	case "reasoning_summary_text.delta", "reasoning_text.delta", "reasoning.delta":
		r.say(&r.thought, source{r.find(id, index), part}, delta)
		return upstream.Token, nil
	case "function_call_arguments.delta", "function_call_arguments.done":
		return upstream.Progress, r.addArgs(r.find(id, index), gjson.Result{}, delta)
	case "output_item.added":
		if it := r.findItem(item, index); item.Get("type").Str == "function_call" {
			return upstream.Progress, r.addArgs(it, item, item.Get("arguments"))
		}
		return upstream.Progress, r.reply.Hold(len(item.Raw))
	case "output_item.done":
		return upstream.Progress, r.finishItem(r.findItem(item, index), item)
	case "completed", "incomplete", "failed":
		return upstream.Done, r.finish(kind, response)
	case "created":
		if r.reply.Spoke() {
			return 0, upstream.Incomplete("it began again")
		}
	case "error":
		return 0, r.endpoint.Reported(event)
	case "", "keepalive", "ping", "in_progress", "queued":
		if failed {
			return 0, r.endpoint.Reported(event)
		}
		return upstream.KeepAlive, nil
	}
	return upstream.Progress, nil
}

// find gives the item with an id, or else the unfinished one at an index, or else a new one.
// Some servers number no items, and some change an item's id from event to event.
func (r *eventReader) find(id string, index int64) *outputItem {
	for _, it := range slices.Backward(r.items) {
		if id != "" && it.id == id {
			return it
		}
	}
	for _, it := range slices.Backward(r.items) {
		if it.index == index && !it.done.Exists() && (index >= 0 || id == "") {
			return it
		}
	}
	return r.newItem(id, index)
}

// findItem is like find. But ids may repeat, so a call that differs from the whole item
// under its id is a new one. The reply joins it with an earlier call that it only restates.
func (r *eventReader) findItem(item gjson.Result, index int64) *outputItem {
	id := item.Get("id").Str
	it := r.find(id, index)
	if !it.done.Exists() || item.Get("type").Str != "function_call" || item.Get("call_id").Str == "" {
		return it
	}
	differs := func(field string) bool { return item.Get(field).String() != it.done.Get(field).String() }
	if differs("call_id") || index != it.index && differs("arguments") {
		return r.newItem(id, index)
	}
	return it
}

func (r *eventReader) newItem(id string, index int64) *outputItem {
	it := &outputItem{id: strings.Clone(id), index: index}
	r.items = append(r.items, it)
	return it
}

// say logs a piece of text or of reasoning, in a new paragraph if it has another source than the last.
func (r *eventReader) say(last *source, from source, piece gjson.Result) {
	log := r.reply.Text
	if last == &r.thought {
		log = r.reply.Reasoning
	}
	if piece.String() == "" {
		return
	}
	if last.item != nil && *last != from {
		log(paragraph)
	}
	*last, from.item.streamed = from, true
	log(piece)
}

func (r *eventReader) addArgs(it *outputItem, item, args gjson.Result) (err error) {
	if it.call == nil {
		if it.call, err = r.reply.StartCall(); err != nil {
			return err
		}
	}
	it.call.ID, it.call.Name = cmp.Or(item.Get("call_id").Str, it.call.ID), cmp.Or(item.Get("name").Str, it.call.Name)
	return it.call.AddArgs(args)
}

const imageItem = "image_generation_call"

func (r *eventReader) finishItem(it *outputItem, item gjson.Result) error {
	if it.done.Exists() {
		return nil
	}
	it.done = item
	streamed := it.streamed
	switch kind := item.Get("type").Str; kind {
	case "function_call":
		return r.addArgs(it, item, item.Get("arguments"))
	case "message":
		for _, part := range item.Get("content").Array() {
			r.refused = r.refused || part.Get("type").Str == "refusal"
			if !streamed {
				r.say(&r.wrote, source{item: it}, part.Get("text"))
				r.say(&r.wrote, source{item: it}, part.Get("refusal"))
			}
			r.reply.Cite(part.Get("annotations"))
		}
	case "reasoning":
		for i, part := range slices.Concat(item.Get("summary").Array(), item.Get("content").Array()) {
			if !streamed {
				r.say(&r.thought, source{it, int64(i)}, part.Get("text"))
			}
		}
	case imageItem:
		if data, err := base64.StdEncoding.DecodeString(item.Get("result").Str); err == nil && len(data) > 0 {
			r.reply.File(data)
		} else {
			r.reportHosted("image_generation", item)
		}
	default:
		if name, hosted := strings.CutSuffix(kind, "_call"); hosted {
			r.reportHosted(name, item)
		}
	}
	return r.reply.Hold(len(item.Raw))
}

// reportHosted logs a tool that the provider has run, with what it was asked and all else as its result.
func (r *eventReader) reportHosted(kind string, item gjson.Result) {
	args, result := map[string]json.RawMessage{}, map[string]json.RawMessage{}
	for name, value := range item.Map() {
		switch name {
		case "id", "type", "name", "encrypted_content":
		case "action", "arguments", "input", "queries", "code":
			args[name] = json.RawMessage(value.Raw)
		default:
			result[name] = json.RawMessage(value.Raw)
		}
	}
	var err error
	if item.Get("status").Str == "failed" {
		err = errors.New("the provider's tool failed")
	}
	id := item.Get("id").Str
	r.reply.Hosted(id, cmp.Or(item.Get("name").Str, kind), upstream.Marshal(args))
	r.reply.HostedResult(id, upstream.Marshal(result), err)
}

func (r *eventReader) finish(kind string, response gjson.Result) error {
	r.reply.Usage.Model = cmp.Or(strings.Clone(response.Get("model").Str), r.reply.Usage.Model)
	readUsage(r.reply, response.Get("usage"), "input", "output")
	status := cmp.Or(response.Get("status").Str, kind)
	if kind == "failed" || status == "failed" {
		return r.endpoint.Reported(gjson.Parse(`{"error":` + cmp.Or(response.Get("error").Raw, "null") + `}`))
	}
	output := response.Get("output").Array()
	// With as many items as were streamed, they are those, whatever their ids.
	same := len(output) == len(r.items)
	for i, item := range output {
		var it *outputItem
		if same {
			it = r.items[i]
		} else {
			it = r.findItem(item, int64(i))
		}
		if err := r.finishItem(it, item); err != nil {
			return err
		}
	}
	if kind == "incomplete" {
		status = kind
	}
	r.reply.Finish = chat.FinishReason(cmp.Or(response.Get("incomplete_details.reason").Str, status))
	if r.refused {
		r.reply.Finish = chat.FinishFiltered
	}
	return nil
}

// Private gives the items as a stateless request takes them back, or nothing if one is not whole.
func (r *eventReader) Private() chat.Private {
	var layout []any
	kept := 0 // The API refuses reasoning without the item that followed it.
	for _, it := range r.items {
		item := it.done
		switch kind := item.Get("type").Str; {
		case !item.Exists() && (it.streamed || it.call != nil):
			return chat.Private{}
		case kind == imageItem: // The picture goes back as a file.
			return chat.Private{}
		case kind == "function_call":
			layout = append(layout, map[string]string{"type": kind, "id": item.Get("id").Str})
		case kind == "message":
			layout = append(layout, outputMessage(item))
		case kind == "reasoning" && item.Get("encrypted_content").Str == "" && len(item.Get("content").Array()) == 0:
			// Only a provider that had stored it could take it back, and what followed it by its id.
			return chat.Private{}
		case item.Exists():
			layout = append(layout, json.RawMessage(item.Raw))
		}
		if item.Get("type").Str != "reasoning" {
			kept = len(layout)
		}
	}
	if kept == 0 {
		return chat.Private{}
	}
	return chat.Private{Data: layout[:kept]}
}

// outputMessage keeps a message's text and phase, without its citations and probabilities.
func outputMessage(item gjson.Result) responses.ResponseOutputMessageParam {
	message := responses.ResponseOutputMessageParam{
		ID: item.Get("id").Str, Status: responses.ResponseOutputMessageStatusCompleted,
		Phase: responses.ResponseOutputMessagePhase(item.Get("phase").Str),
	}
	var text strings.Builder
	for _, part := range item.Get("content").Array() {
		text.WriteString(part.Get("text").Str)
	}
	message.Content = []responses.ResponseOutputMessageContentUnionParam{{OfOutputText: &responses.ResponseOutputTextParam{
		Text: text.String(), Annotations: []responses.ResponseOutputTextAnnotationUnionParam{},
	}}}
	return message
}
