package chat

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
)

// Message is one turn of a conversation that a strict provider accepts: the first is
// the user's, none is empty, no two of the user's are adjacent, and each call has a result.
type Message struct {
	FromUser        bool
	Text, Reasoning string
	Calls           []Call
	// Private is what [Reader.Private] gave, if this model wrote the message and finished it.
	Private json.RawMessage
}

// Call is a tool call with its result. Its ID is unique in the request.
type Call struct {
	ID, Name    string
	Args, Extra json.RawMessage
	Result      string
	Failed      bool
}

// keptStep is the private data of a step.
type keptStep struct {
	Author  string          `json:"author"`
	Private json.RawMessage `json:"private,omitempty"`
	// Budget is how much history the provider took after it had refused more. It
	// spares the session's later steps those refusals, while Configured is unchanged.
	Budget     int `json:"budget,omitempty"`
	Configured int `json:"configured,omitempty"`
}

// keptCall is the private data of a call.
type keptCall struct {
	ID    string          `json:"id,omitempty"`
	Extra json.RawMessage `json:"extra,omitempty"`
}

// keptBy gives a message's private data, and whether it is author's.
func keptBy(author string, message runtime.Message) (kept keptStep, own bool) {
	if json.Unmarshal(message.Private, &kept) != nil || kept.Author != author {
		return keptStep{}, false
	}
	return kept, true
}

func (a *Agent) learnedBudget(runs history.Runs) int {
	for _, run := range runs {
		for i := len(run.Messages) - 1; i >= 0; i-- {
			if kept, own := keptBy(a.author, run.Messages[i]); own {
				if kept.Configured != a.endpoint.ContextTokens {
					return 0
				}
				return kept.Budget
			}
		}
	}
	return 0
}

func conversation(runs history.Runs, author string, unsigned bool) []Message {
	var messages []Message
	var prompts []string
	flush := func() {
		if len(prompts) > 0 {
			messages = append(messages, Message{FromUser: true, Text: strings.Join(prompts, "\n\n")})
			prompts = nil
		}
	}
	usedIDs := map[string]bool{}
	for _, m := range runs.Messages() {
		if strings.TrimSpace(m.Text) == "" {
			m.Text = ""
		}
		switch {
		case m.FromUser && m.Text == "":
			prompts = append(prompts, "(empty message)")
		case m.FromUser:
			prompts = append(prompts, m.Text)
		case history.Answered(m):
			flush()
			kept, own := keptBy(author, m)
			message := Message{Text: m.Text, Reasoning: m.Reasoning}
			if !unsigned {
				message.Private = kept.Private
			}
			for _, call := range m.Calls {
				message.Calls = append(message.Calls, settledCall(call, own, usedIDs))
			}
			messages = append(messages, message)
		}
	}
	flush()
	return messages
}

// settledCall gives a call the provider's own id, which some models rely on,
// unless that is missing, used already, or another model's.
func settledCall(call runtime.Call, own bool, usedIDs map[string]bool) Call {
	var kept keptCall
	if own {
		_ = json.Unmarshal(call.Private, &kept) // Without it, the call gets an id of ours.
	}
	for seed := call.ID; kept.ID == "" || usedIDs[kept.ID]; seed += "+" {
		// Nine letters and digits is the one form that each known provider accepts.
		sum := sha256.Sum256([]byte(seed))
		kept.ID = base32.StdEncoding.EncodeToString(sum[:])[:9]
	}
	usedIDs[kept.ID] = true
	return Call{
		ID: kept.ID, Name: history.ToolName(call.Name), Args: call.Args, Extra: kept.Extra,
		Result: history.Result(call), Failed: call.Status != protocol.Completed,
	}
}
