package agui

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/remote"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// keptStep is the private data of a step that ended well.
type keptStep struct {
	// Transcript has the step's messages under the upstream's ids, by which an upstream
	// with a memory knows them again. The log supplies arguments and results.
	Transcript []message       `json:"transcript,omitempty"`
	State      json.RawMessage `json:"aguiState,omitempty"`
	// Thread is the number of the step's thread. Diverged says that this holds another conversation than the log.
	Thread   int  `json:"thread,omitempty"`
	Diverged bool `json:"diverged,omitempty"`
	remote.Kept
}

func keptOf(m runtime.Message) (kept keptStep, ok bool) {
	err := json.Unmarshal(m.Private, &kept)
	return kept, err == nil && kept.State != nil
}

// past is what a request says of the conversation so far.
type past struct {
	runs     history.Runs
	messages []message
	tokens   int
	state    json.RawMessage
	resume   []resumeEntry
	kept     remote.Kept
	// prompt is the place of the last user message.
	prompt int
	// stale says that the upstream's thread may hold another conversation than this one.
	stale bool
	// shortened says that a text was cut or a file left out to fit, and retracted that the reply has taken back one of messages.
	shortened, retracted bool

	// transcripts has each step's, by the id of the step's last message.
	transcripts map[string][]message
	// unkept has the messages of this step's earlier requests, which were cut.
	unkept []message
	// customs are the current run's documents.
	customs []protocol.Data
	// sent holds the ids of the messages and of the finished calls, and open those of the calls that wait for a result.
	sent, open map[string]bool
	// interrupted has the calls of the message at which the upstream stopped to ask, with that message's id.
	interrupted map[string]string
}

// loadPast reads the conversation. repeated says that an earlier request of this step may have reached the upstream.
func loadPast(ctx context.Context, turn *runtime.Turn, fit *remote.Fit, budget int, repeated bool) (*past, error) {
	p := &past{transcripts: map[string][]message{}, sent: map[string]bool{}, open: map[string]bool{}, interrupted: map[string]string{}}
	var newest []runtime.Exchange
	lengths := map[string]int{}
	runs, err := fit.Load(func(yield func(runtime.Exchange, error) bool) {
		for run, err := range turn.History(ctx) {
			if len(newest) < 2 {
				newest = append(newest, run)
			}
			for _, m := range run.Messages {
				lengths[m.ID] = len(m.Text)
			}
			if !yield(withoutRefused(p.takeKept(run)), err) {
				return
			}
		}
	}, budget)
	if err != nil {
		return nil, err
	}
	if len(newest) == 0 {
		return nil, context.Canceled // The session was deleted.
	}
	cut := func(m runtime.Message) bool { return len(m.Text) != lengths[m.ID] }
	// The start of an old run is not worth the new thread that it would cost with each prompt.
	for len(runs) > 2 && slices.ContainsFunc(runs[len(runs)-1].Messages, cut) {
		runs = runs[:len(runs)-1]
	}
	current := newest[0]
	p.kept = fit.Kept
	_, p.unkept, _ = p.spell(current)
	p.runs, p.customs, p.tokens = runs, current.Customs, runs.Tokens()
	if i := slices.IndexFunc(p.customs, func(d protocol.Data) bool { return d.Name == stateEvent }); i >= 0 {
		p.state = p.customs[i].Value // A request that was cut may have changed it.
	}
	if p.state == nil {
		p.state = json.RawMessage(emptyDocument)
	}
	if !repeated {
		p.resume = resumeEntries(current)
	}
	// LangGraph would take a prompt that is cut for an edit, and rewind to it.
	p.shortened = fit.WithoutOldFiles || slices.ContainsFunc(runs.Messages(), cut)
	p.stale = p.resume == nil && (repeated || p.shortened || !continues(newest, turn.ThreadNumber()))
	for _, run := range slices.Backward(runs) {
		p.addRun(run)
	}
	p.index()
	return p, nil
}

// continues reports whether the last request on a thread ended well, and the conversation has only grown since.
// newest has the current run, and the one before it if there is one.
func continues(newest []runtime.Exchange, thread int) bool {
	last, found := lastReply(newest[0])
	if !found {
		if newest[0].Replaces || len(newest) == 1 {
			return !newest[0].Replaces
		}
		if newest[1].Outcome != protocol.Completed {
			return false
		}
		last, _ = lastReply(newest[1])
	}
	kept, ok := keptOf(last)
	return ok && kept.Thread == thread && !kept.Diverged
}

func lastReply(run runtime.Exchange) (runtime.Message, bool) {
	for _, m := range slices.Backward(run.Messages) {
		if !m.FromUser {
			return m, true
		}
	}
	return runtime.Message{}, false
}

// takeKept notes a run's transcripts and the newest state, and gives the run without its copies of older ones.
func (p *past) takeKept(run runtime.Exchange) runtime.Exchange {
	run.Messages, run.Customs = slices.Clone(run.Messages), nil
	for i, m := range slices.Backward(run.Messages) {
		run.Messages[i].Private = nil
		if kept, ok := keptOf(m); ok {
			run.Messages[i].Private = upstream.Marshal(kept.Kept)
			p.transcripts[m.ID] = kept.Transcript
			if p.state == nil {
				p.state = kept.State
			}
		}
	}
	return run
}

// withoutRefused leaves out the prompts that the upstream answered with nothing but an error.
func withoutRefused(run runtime.Exchange) runtime.Exchange {
	refused := run.Code == upstream.CodeError || run.Code == upstream.CodeTooLong
	for refused && len(run.Messages) > 0 && !history.Answered(run.Messages[len(run.Messages)-1]) {
		run.Messages = run.Messages[:len(run.Messages)-1]
	}
	return run
}

// index notes the ids of what is sent.
func (p *past) index() {
	for _, m := range p.messages {
		p.sent[m.ID] = true
		if m.Role == "tool" {
			p.sent[m.ToolCallID] = !p.open[m.ToolCallID]
		}
		if m.Role == "assistant" && p.resume != nil && m.ToolCalls != nil {
			clear(p.interrupted)
			for _, c := range m.ToolCalls {
				p.interrupted[c.ID] = m.ID
			}
		}
	}
	delete(p.sent, "")
}
