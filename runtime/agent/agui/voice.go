package agui

import (
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// voice is the agent or one of its sub-agents. The upstream may stream several of its
// messages at once, and the log takes one at a time, so the others wait. In the log,
// reasoning and the text that follows are one message.
//
// A message is completed only by what follows it. Were the last one completed before
// the run's end, a cut between the two would give a second answer.
type voice struct {
	*runtime.Speaker
	sub *runtime.Subagent
	// text, thought and call are what a chunk without an id adds to.
	text, thought *entry
	call          *call
	// queue has the messages that the log has not completed. The first is its open message.
	queue []*entry
	// thoughts are those since the last completed message.
	thoughts []*entry
	// chunked has the calls that came in chunks, and may not be logged yet.
	chunked []*call
	// pauses counts the calls and thoughts, each of which parts the text before it from the text after.
	pauses    int
	citations upstream.Citations
}

// keptMessage is the private data of a completed message. Its signatures are needed only if its request is cut.
type keptMessage struct {
	Key            string    `json:"aguiKey,omitempty"`
	Reasoning      []message `json:"aguiReasoning,omitempty"`
	EncryptedValue string    `json:"encryptedValue,omitempty"`
}

func (v *voice) enqueue(e *entry) {
	if !e.queued {
		v.queue, e.queued = append(v.queue, e), true
	}
	v.show(func(head *entry) bool { return head.open || head.interleaved })
}

// show logs the queued text, as far as the first message that may go on.
func (v *voice) show(mayGoOn func(*entry) bool) {
	for len(v.queue) > 0 {
		head := v.queue[0]
		if text := head.text.String(); head.shown < len(text) {
			v.Text(text[head.shown:])
			head.shown = len(text)
		}
		if len(v.queue) == 1 || mayGoOn(head) {
			return
		}
		v.complete()
	}
}

// complete completes the open message, if there is one, and reports calls in the same commit.
func (v *voice) complete(calls ...runtime.ReportedCall) {
	var kept keptMessage
	for _, thought := range v.thoughts {
		if thought.EncryptedValue != "" && thought.Role == "reasoning" {
			kept.Reasoning = append(kept.Reasoning, thought.spelled())
		}
	}
	v.thoughts = nil
	if len(v.queue) > 0 {
		e := v.queue[0]
		v.Text(e.text.End())
		v.queue, e.queued, e.completed, e.pauses = v.queue[1:], false, true, v.pauses
		kept.Key, kept.EncryptedValue = e.key, e.EncryptedValue
	}
	end := runtime.MessageEnd{Calls: calls}
	if v.sub == nil && (kept.Key != "" || kept.Reasoning != nil) {
		end.Private = upstream.Marshal(kept)
	}
	v.EndMessageWith(end)
}

// pause completes the messages that the upstream has closed, before a thought or with a call.
func (v *voice) pause(calls ...runtime.ReportedCall) {
	v.show(func(head *entry) bool { return head.open })
	if len(v.queue) > 0 && v.queue[0].open {
		for _, c := range calls {
			v.ReportCall(c.Ref, c.CallRequest)
		}
	} else if len(v.queue) > 0 || len(calls) > 0 {
		v.complete(calls...)
	}
	v.pauses++
}

// withdraw takes a message out of the queue, and out of the log if it is the open one.
func (v *voice) withdraw(e *entry) {
	if e.queued && v.queue[0] == e && e.shown > 0 {
		v.Supersede()
	}
	v.queue = slices.DeleteFunc(v.queue, func(other *entry) bool { return other == e })
	e.queued, e.shown = false, 0
}

// flush logs all queued text. The last message stays open.
func (v *voice) flush() {
	v.show(func(*entry) bool { return false })
	if len(v.queue) > 0 {
		v.Text(v.queue[0].text.End())
	}
}

// end completes a sub-agent.
func (v *voice) end(err error) {
	v.flush()
	v.endChunks()
	v.sub.End(err)
}
