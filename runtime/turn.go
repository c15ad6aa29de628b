package runtime

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
)

// Turn is one step's view of its run, and its way to the log. Its methods may be
// called from several goroutines. They return before the commit, but wait while
// the agent is far ahead of the disk. Once the step is over they do nothing.
// Invalid JSON given to any of them fails the run. JSON may nest 1,000 deep: a deeper
// result or custom value is logged as a string of its start, and other JSON counts as invalid.
// Output past one of the bounds in [Config] fails the run with the code "output_limit".
type Turn struct {
	Speaker
	RunInfo
	// Step counts the run's steps from 0. One taken again after a crash keeps its number.
	Step int
	// Tools are those that [Turn.Call] can ask for.
	Tools []Tool

	exec *execution
	over bool // guarded by the session's mutex

	mu sync.Mutex
	// view is the log as it was when the step began, or at the last Sync.
	view   logread.View
	end    machine.EndStep
	scopes int
}

// History reads the conversation lazily, from the current run back to the first
// that is kept. Runs that were replaced are left out. It shows the log as it was
// when the step began, or at the last [Turn.Sync]. Stop early, and older runs cost nothing.
func (t *Turn) History(ctx context.Context) iter.Seq2[Exchange, error] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.view.Exchanges(ctx, func(ctx context.Context) (*Hold, error) { return t.exec.rt.Reserve(ctx, t.exec.user) })
}

// Sync returns once all that was emitted is durable, and shows in [Turn.History].
func (t *Turn) Sync(ctx context.Context) error {
	_, err := t.sync(ctx)
	return err
}

func (t *Turn) sync(ctx context.Context) (logread.View, error) {
	if err := t.exec.awaitCommit(ctx); err != nil {
		return logread.View{}, err
	}
	t.session.mu.Lock()
	view := t.exec.rt.viewLocked(t.session)
	t.session.mu.Unlock()
	view.Retry = true
	t.mu.Lock()
	defer t.mu.Unlock()
	t.view = view
	return view, nil
}

// Call asks for a tool. The step's calls are logged together when it returns nil,
// and run in parallel.
func (t *Turn) Call(req CallRequest) {
	call := machine.PlannedCall{CallRequest: req}
	call.Private, call.Part = t.private("a call's private data", req.Private), t.checked("a call's part", req.Part)
	limit := t.exec.rt.cfg.MaxValueBytes
	tooLarge := len(req.Args) > limit
	if tooLarge {
		req.Args = nil
	}
	var object bool
	call.Args, object = objectArgs(req.Args)
	if machine.TooDeep(call.Args) {
		call.Args, object = json.RawMessage("{}"), false
	}
	i := slices.IndexFunc(t.Tools, func(tool Tool) bool { return tool.Name == req.Name })
	switch {
	case i < 0:
		call.Name, call.Refusal = clip(req.Name, nameBytes), fmt.Sprintf("There is no tool named %.100q.", req.Name)
	case tooLarge:
		call.Refusal = fmt.Sprintf("The tool did not run: its arguments were over the limit of %d bytes.", limit)
	case !object:
		call.Refusal = "The tool did not run: its arguments were cut short, nested too deep, or were not a JSON object."
	default:
		call.Tool, call.NeedsApproval, call.Client = t.Tools[i].id(), t.Tools[i].NeedsApproval, t.Tools[i].Client
	}
	if call.Name == "" {
		call.Name = "unnamed"
	}
	t.request(len(call.Args)+len(call.Private)+len(call.Part), func(end *machine.EndStep) { end.Calls = append(end.Calls, call) })
}

// Delegate hands a call that was reported under ref, and that the agent will not run, to the user's
// client when the step returns nil. The next step finds its result. It does nothing to a call that
// has ended, that the agent has claimed, or that a question is about.
func (t *Turn) Delegate(ref string) {
	t.request(0, func(end *machine.EndStep) { end.Delegated = append(end.Delegated, shortRef(ref)) })
}

// Ask puts a question to the user when the step returns nil. The next step finds
// the answer in the Approvals of the history's last assistant message.
func (t *Turn) Ask(q Question) {
	q.Schema, q.Private = t.checked("a question's schema", q.Schema), t.private("a question's private data", q.Private)
	q.Ref = shortRef(q.Ref)
	size := machine.EscapedLen(q.Prompt) + len(q.Schema) + len(q.Part)
	if !t.fits("a question", size) {
		return
	}
	q.Part = t.checked("a question's part", q.Part)
	if q.Ref != "" {
		t.emit(machine.AskAbout{Ref: q.Ref})
	}
	if q.Private == nil {
		q.Private = json.RawMessage("null") // the entry is what marks a question in history
	}
	if q.Schema != nil {
		if err := machine.CheckSchema(q.Schema); err != nil {
			t.fail(machine.CodeAgentError, "a question's schema: %v", err)
		}
	}
	t.request(size+len(q.Private), func(end *machine.EndStep) { end.Questions = append(end.Questions, q) })
}

// Keep stores JSON that users never see, such as signed thinking blocks, with the
// step's end. It comes back as [Message.Private].
func (t *Turn) Keep(private json.RawMessage) {
	private = t.private("a step's private data", private)
	t.set(func(end *machine.EndStep) { end.Private = private })
}

// Metadata gives the JSON that the open message carries when the step's end completes it.
func (t *Turn) Metadata(metadata json.RawMessage) {
	metadata = t.checked("a message's metadata", metadata)
	t.set(func(end *machine.EndStep) { end.Metadata = metadata })
}

// Retract takes back the message of this run with that [Message.MessageID]. Views and the
// history drop it, though not its calls. The log still holds its text.
func (t *Turn) Retract(messageID string) {
	if messageID != "" {
		t.emit(machine.Retract{MessageID: messageID})
	}
}

// Finish gives the model's finish reason, which run.completed carries if this is the last step.
func (t *Turn) Finish(reason string) {
	t.set(func(end *machine.EndStep) { end.FinishReason = clip(reason, nameBytes) })
}

// KeepOpen lets the next step go on with this step's message, after the tools.
// A crash in that step supersedes all of the message.
func (t *Turn) KeepOpen() { t.set(func(end *machine.EndStep) { end.KeepOpen = true }) }

// Retry takes back the step so far, before another attempt: the open message and
// sub-agents are superseded, and what was given to Call, Ask and Keep is forgotten.
// A call that the step reported, and that has no result, gets the status "unknown". After
// [Turn.BeginAttempt], so does one of an earlier step. A crash in the step does the same.
func (t *Turn) Retry() {
	t.set(func(end *machine.EndStep) { *end = machine.EndStep{} })
	t.endCharacters(true)
	t.emit(machine.RetryStep{})
}

// Retrying tells users that the step waits, and will make that attempt, counted from 1,
// at that time. code says why the last one failed, as in a [RunError].
func (t *Turn) Retrying(attempt int, code string, at time.Time) {
	t.emit(machine.Note{EventType: protocol.RunRetrying, Data: protocol.Data{Attempt: attempt, Code: clip(code, nameBytes), RetryAt: at.UnixMilli()}})
}

// Unrepeatable marks the step as unsafe to take twice, and returns once that is
// durable. A crash in it then fails the run with the code "interrupted". After an
// error, do nothing and return it.
func (t *Turn) Unrepeatable(ctx context.Context) error {
	t.emit(machine.ForbidRepeat{})
	return t.exec.awaitCommit(ctx)
}

// StartUsage says that a model call begins. From then on exactly one run.usage is
// logged for it: the one given to [Turn.Usage], or else, after a cancel, a failure,
// a retry or a crash, an estimate from inputTokens and the text streamed since.
func (t *Turn) StartUsage(model string, inputTokens int64) {
	t.emit(machine.StartUsage{Usage: protocol.Usage{Model: clip(model, nameBytes), InputTokens: inputTokens, Estimated: true}})
}

// Usage logs what a model call cost.
func (t *Turn) Usage(usage protocol.Usage) {
	usage.Model = clip(usage.Model, nameBytes)
	t.emit(machine.EndUsage{Usage: usage})
}

// Subagent starts a sub-agent. It ends with the step at the latest.
func (t *Turn) Subagent(name string) *Subagent {
	t.mu.Lock()
	t.scopes++
	sub := &Subagent{Speaker{session: t.session, turn: t, scope: t.scopes}}
	t.mu.Unlock()
	sub.emit(machine.StartSubagent{Name: clip(name, nameBytes)})
	return sub
}

// Subagent speaks for a part of a step that users see apart.
type Subagent struct{ Speaker }

// End completes the sub-agent, as failed if err is not nil.
func (s *Subagent) End(err error) {
	status := protocol.Completed
	if err != nil {
		status = protocol.Failed
	}
	s.endCharacters(false)
	s.emit(machine.EndSubagent{Status: status})
}

func (t *Turn) set(change func(*machine.EndStep)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.end)
}

// fail fails the run at once, for a mistake of the agent's. That ends the step's context.
func (t *Turn) fail(code, format string, args ...any) {
	t.finish(machine.EndStep{Failure: &RunError{Code: code, Message: clip(fmt.Sprintf(format, args...), messageBytes)}})
}

// finish ends the step, unless it is over already.
func (t *Turn) finish(end machine.EndStep) {
	t.session.mu.Lock()
	defer t.session.mu.Unlock()
	if !t.over && !t.exec.over {
		t.exec.submitLocked(machine.Output{Op: end}, nil)
	}
	t.over = true
	t.session.room.Broadcast()
}

// A Turn bounds each thing that an agent hands over, before it is copied or queued.
// The state machine bounds their sums over a run.
const (
	// nameBytes is what is kept of a name or a code. Some are stored with each change of the state.
	nameBytes = 256
	// messageBytes is what is kept of an error's message.
	messageBytes = 8 << 10
)

// clip gives text, or as much of its start as fits in limit bytes with an ellipsis.
func clip(text string, limit int) string {
	const mark = "…"
	if len(text) <= limit {
		return text
	}
	return text[:machine.WholeCharacters(text[:limit-len(mark)])] + mark
}

// shortRef stands for a ref. A long one is hashed, since some providers put a signature of kilobytes in a call's id.
func shortRef(ref string) string {
	if len(ref) <= nameBytes {
		return ref
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(ref)))
}

// fits reports whether a value of that size may be logged, and fails the run if not.
func (t *Turn) fits(what string, size int) bool {
	return t.within(what, size, t.exec.rt.cfg.MaxValueBytes)
}

func (t *Turn) within(what string, size, limit int) bool {
	if size > limit {
		t.fail(machine.CodeOutputLimit, "the agent gave %d bytes as %s, and the limit is %d", size, what, limit)
	}
	return size <= limit
}

// checked gives a copy of raw that is safe to log. If there is none, it fails the run and gives nil.
func (t *Turn) checked(what string, raw json.RawMessage) json.RawMessage {
	return t.checkedWithin(what, raw, t.exec.rt.cfg.MaxValueBytes)
}

// private is like checked, for what no reader is sent. That may hold a whole document which a provider wants back.
func (t *Turn) private(what string, raw json.RawMessage) json.RawMessage {
	return t.checkedWithin(what, raw, t.exec.rt.cfg.MaxRunDataBytes)
}

func (t *Turn) checkedWithin(what string, raw json.RawMessage, limit int) json.RawMessage {
	if len(raw) == 0 || !t.within(what, len(raw), limit) {
		return nil
	}
	if !json.Valid(raw) || !utf8.Valid(raw) || machine.TooDeep(raw) {
		t.fail(machine.CodeAgentError, "%s is not valid JSON, or nests too deep", what)
		return nil
	}
	return slices.Clone(raw)
}

// fitTogether is like fits, for that many calls and questions which go into one commit.
func (t *Turn) fitTogether(count, size int) bool {
	limit := 2 * t.exec.rt.cfg.MaxValueBytes
	fit := count <= machine.MaxOpen && size <= limit
	if !fit {
		t.fail(machine.CodeOutputLimit, "the step's calls and questions passed the limit of %d, or of %d bytes together", machine.MaxOpen, limit)
	}
	return fit
}

// request adds a call or a question of that size to the step's end.
func (t *Turn) request(size int, add func(*machine.EndStep)) {
	var count int
	t.set(func(end *machine.EndStep) {
		end.RequestBytes += size
		count, size = len(end.Calls)+len(end.Questions)+len(end.Delegated)+1, end.RequestBytes
	})
	if t.fitTogether(count, size) {
		t.set(add)
	}
}
