package aisdk

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// reader maps the chunks of one reply to a turn.
type reader struct {
	ctx      context.Context
	turn     *runtime.Turn
	endpoint *upstream.Endpoint

	// open says that the log has an open message. It lasts until a call or the next step,
	// so the answer is completed only with the run, and a cut before that takes it back.
	open  bool
	texts texts
	calls map[string]*call
	// stepCalls are the ids of the calls since the step began.
	stepCalls []string
	// called counts the calls of the reply, and reason is why it finished.
	called int
	reason string

	// A step's start and new metadata are marked with what comes next, inside its message if it has one.
	stepUnmarked       bool
	unmarked, metadata metadata
	// messageID is the route's own id for its message.
	messageID string

	finished, known, unknown bool
	// held is about how many bytes the reader holds.
	held int
}

func newReader(ctx context.Context, turn *runtime.Turn, endpoint *upstream.Endpoint, run runtime.Exchange) *reader {
	return &reader{ctx: ctx, turn: turn, endpoint: endpoint, texts: newTexts(), calls: openCalls(run)}
}

func (r *reader) read(chunk gjson.Result) (upstream.StreamState, error) {
	kind := chunk.Get("type").Str
	var err error
	switch family, _, _ := strings.Cut(kind, "-"); {
	case kind == "file" || kind == "reasoning-file":
		r.file(chunk)
	case family == "text" || family == "reasoning":
		r.text(family, kind, chunk)
	case family == "tool":
		r.tool(kind, chunk)
	case family == "source":
		r.flushMarks()
		part := object{}.take(chunk, "type", "sourceId", "mediaType", "filename", "providerMetadata")
		r.turn.Source(runtime.Source{URL: chunk.Get("url").Str, Title: chunk.Get("title").Str, Part: part.json()})
	case family == "data":
		r.data(kind, chunk)
	case kind == "custom" || kind == "steering-message":
		r.openMessage()
		r.turn.Mark(object{}.take(chunk, "type", "kind", "id", "parts").json(), object{}.take(chunk, "providerMetadata").jsonOrNil())
	case kind == "start" || kind == "finish" || kind == "message-metadata":
		r.describe(kind, chunk)
	case kind == "start-step":
		r.startStep()
	case kind == "finish-step":
	case kind == "reset-step":
		err = r.resetStep()
	case kind == "abort":
		err = runtime.ErrCancelled
	case kind == "error":
		// The route wrote this text for its users.
		err = &upstream.Fault{Code: upstream.CodeError, Message: cmp.Or(chunk.Get("errorText").Str, "The agent failed.")}
	default:
		r.unknown = true
		return upstream.KeepAlive, nil
	}
	r.known = true
	if r.held > upstream.MaxBytes {
		err = upstream.TooLarge("parts and metadata")
	}
	switch {
	case r.finished:
		return upstream.MayEnd, err
	case kind == "text-delta" || kind == "reasoning-delta":
		return upstream.Token, err
	}
	return upstream.Progress, err
}

func (r *reader) describe(kind string, chunk gjson.Result) {
	update := chunk.Get("messageMetadata")
	r.held += len(update.Raw)
	r.metadata.add(update)
	r.unmarked.add(update)
	switch kind {
	case "start":
		r.finished, r.messageID = false, cmp.Or(chunk.Get("messageId").Str, r.messageID)
	case "finish":
		r.finished, r.reason = true, chunk.Get("finishReason").Str
		r.turn.Finish(strings.ReplaceAll(r.reason, "-", "_"))
	}
}

func (r *reader) data(kind string, chunk gjson.Result) {
	r.flushMarks()
	custom := runtime.Custom{
		Name: cmp.Or(strings.TrimPrefix(kind, "data-"), "unnamed"), ID: chunk.Get("id").Str,
		Value: json.RawMessage(cmp.Or(chunk.Get("data").Raw, "null")), Part: object{}.json(),
	}
	if chunk.Get("transient").Bool() { // It updates nothing.
		custom.ID, custom.Part = "", object{}.take(chunk, "id", "transient").json()
	}
	r.turn.Show(custom)
}

func (r *reader) startStep() {
	if r.stepUnmarked {
		r.flushMarks()
	}
	if r.open {
		r.endMessage()
	}
	r.stepUnmarked, r.finished, r.stepCalls = true, false, nil
}

// resetStep takes back the step's messages. Its calls cannot leave the log, so they fail.
func (r *reader) resetStep() error {
	r.turn.Supersede()
	r.open, r.texts = false, newTexts()
	r.unmarked.add(gjson.ParseBytes(r.metadata.json()))
	calls := r.stepCalls
	r.stepUnmarked, r.stepCalls = true, nil
	if len(calls) == 0 {
		return nil
	}
	for _, id := range calls {
		r.report(id, runtime.Result{Err: errTakenBack}, gjson.Result{})
	}
	if err := r.turn.Sync(r.ctx); err != nil {
		return err
	}
	for run, err := range r.turn.History(r.ctx) {
		for _, m := range slices.Backward(run.Messages) {
			r.turn.Retract(m.MessageID)
			if slices.ContainsFunc(m.Calls, func(c runtime.Call) bool { return refOf(c) == calls[0] }) {
				break
			}
		}
		return err
	}
	return nil
}

func (r *reader) openMessage() {
	if !r.open {
		r.open = true
		r.turn.StartMessage()
	}
	r.flushMarks()
}

func (r *reader) flushMarks() {
	if r.stepUnmarked {
		private := object{}
		if r.messageID != "" {
			private["messageId"] = r.messageID
		}
		r.turn.Mark(object{"type": "start-step"}.json(), private.jsonOrNil())
	}
	if r.unmarked.value != nil {
		r.turn.Mark(object{"type": "message-metadata", "messageMetadata": r.unmarked.value}.json(), nil)
	}
	r.stepUnmarked, r.unmarked = false, metadata{}
}

func (r *reader) endMessage(calls ...runtime.ReportedCall) {
	r.endTexts()
	r.flushMarks()
	end := runtime.MessageEnd{Calls: calls}
	if r.open {
		end.Metadata = r.metadata.json()
	}
	r.open = false
	r.turn.EndMessageWith(end)
}

// end is called when the stream is over.
func (r *reader) end(err error) error {
	if r.unknown && !r.known {
		return &upstream.Fault{Code: upstream.CodeError, Message: upstream.Misconfigured,
			Detail: "The route's events are not those of a UI message stream. Check the agent's kind and URL."}
	}
	all := r.metadata.json()
	if err == nil {
		r.endTexts()
		r.flushMarks()
		r.turn.Metadata(all)
		r.delegate()
	}
	if usage := gjson.GetBytes(all, "usage"); usage.Get("inputTokens").Exists() || usage.Get("outputTokens").Exists() {
		count := func(path string) int64 { return max(usage.Get(path).Int(), 0) }
		r.turn.Usage(protocol.Usage{
			Model:       cmp.Or(gjson.GetBytes(all, "model").Str, r.endpoint.Model, "unknown"),
			InputTokens: count("inputTokens"), OutputTokens: count("outputTokens"),
			CachedTokens: count("inputTokenDetails.cacheReadTokens"), CacheWriteTokens: count("inputTokenDetails.cacheWriteTokens"),
			ReasoningTokens: count("outputTokenDetails.reasoningTokens"),
		})
	}
	return err
}
