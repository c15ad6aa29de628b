package agui

import (
	"cmp"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// run is one of a stream's runs. The last decides how the request ended; those before it may replay history.
type run struct {
	// foreign says that it has another id than the one that was asked for.
	foreign bool
	// itemsBefore is the number of messages that the stream had before it.
	itemsBefore int
	// deferred holds its events from the first that repeats a message of the request.
	// They count only if no run follows.
	deferred []gjson.Result
	// announced holds LangGraph's custom events for its interrupts.
	announced []gjson.Result
	// ending is its terminal event, and failed says that this is an error.
	ending, usage gjson.Result
	failed        bool
}

func (r *reader) startRun(event gjson.Result) {
	if r.count > 0 && !r.run.ending.Exists() {
		return // Runs do not nest.
	}
	if !r.replayed() {
		r.logUsage()
	}
	id := event.Get("runId").Str
	r.run = run{foreign: id != "" && id != r.runID, itemsBefore: len(r.byID)}
}

// replayed reports whether the run is another one than was asked for, and has brought no new message.
func (r *reader) replayed() bool { return r.run.foreign && len(r.byID) == r.run.itemsBefore }

func (r *reader) mayBeReplay(kind string, event gjson.Result) bool {
	if !r.run.foreign || strings.HasPrefix(kind, "STATE") {
		return false
	}
	return r.run.deferred != nil || r.past.sent[cmp.Or(event.Get("toolCallId").Str, event.Get("messageId").Str)]
}

func (r *reader) endRun(kind string, event gjson.Result) upstream.StreamState {
	// An error may follow a finish, but nothing undoes an error.
	if !r.run.ending.Exists() || kind == "RUN_ERROR" && !r.run.failed {
		r.run.ending, r.run.failed = event, kind == "RUN_ERROR"
		if usage := event.Get("usage"); usage.IsArray() {
			r.run.usage = usage
		}
	}
	if r.replayed() && r.run.deferred == nil && !r.run.failed {
		return upstream.MayEnd // The run that was asked for may take its time to begin.
	}
	return upstream.Whole
}

func (r *reader) logUsage() {
	for _, usage := range r.run.usage.Array() {
		count := func(name string) int64 { return max(usage.Get(name).Int(), 0) }
		r.turn.Usage(protocol.Usage{
			Model: cmp.Or(usage.Get("model").Str, "unknown"), InputTokens: count("inputTokens"), OutputTokens: count("outputTokens"),
			CachedTokens: count("cachedInputTokens"), CacheWriteTokens: count("cacheWriteInputTokens"), ReasoningTokens: count("reasoningTokens"),
		})
	}
}

// end settles the request, whose stream ended well if err is nil.
func (r *reader) end(err error) error {
	if err != nil {
		r.documents.close()
		r.dropOmitted()
		return err
	}
	for _, event := range r.run.deferred {
		r.apply(event.Get("type").Str, event)
	}
	state := r.documents.close()
	if r.snapshot != nil {
		r.joinStarts()
		r.addFromSnapshot(r.dropOmitted())
	}
	r.main.flush()
	r.citeSnapshot()
	for _, v := range r.subagents {
		v.flush()
	}
	ending := r.run.ending
	cancelled := ending.Get("outcome.type").Str == "cancelled"
	interrupts := withLangGraph(interruptsOf(ending), r.run.announced)
	r.settleCalls(!r.run.failed && !cancelled, interrupts)
	r.logUsage()
	switch {
	case r.failure != nil:
		return r.failure
	case r.run.failed:
		return &upstream.Fault{
			Code: upstream.CodeError, Reason: ending.Get("code").String(),
			Message: "The agent reported an error: " + cmp.Or(ending.Get("message").Str, "(nothing)"),
		}
	case cancelled:
		return runtime.ErrCancelled
	}
	for _, asked := range interrupts {
		r.turn.Ask(asked.question())
	}
	transcript := append(r.past.unkept, r.messages()...)
	r.turn.Keep(upstream.Marshal(keptStep{
		Transcript: transcript, State: state, Thread: r.turn.ThreadNumber(), Diverged: r.past.shortened || r.diverged(), Kept: r.past.kept,
	}))
	return nil
}
