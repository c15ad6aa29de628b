package chat

import (
	"bytes"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/tidwall/gjson"
)

// Message is one turn of a conversation that a strict provider accepts: the first is
// the user's, none is empty, the sides take turns, and each call has a result.
type Message struct {
	FromUser        bool
	Text, Reasoning string
	Calls           []Call
	// Files come before a user's Text, which may then be empty.
	Files []history.File
	// Private is the Data of [Reader.Private], if this model wrote the message and would still accept that.
	Private        json.RawMessage
	ReasoningField bool
}

// Call is a tool call with its result. Its ID is unique in the request.
type Call struct {
	ID, Name    string
	Args, Extra json.RawMessage
	Result      string
	Failed      bool
	Files       []history.File
}

// replies gives a run's messages with one for each reply of the model that it should hear of
// again. The log starts a new message after each tool that the provider ran within a reply.
func replies(messages []runtime.Message) (whole []runtime.Message) {
	goesOn := false
	for _, m := range messages {
		calls := len(m.Calls)
		m.Calls = slices.DeleteFunc(slices.Clone(m.Calls), func(c runtime.Call) bool { return decode[keptCall](c.Private).Hosted })
		hosted := len(m.Calls) < calls
		if last := len(whole) - 1; goesOn && !m.FromUser {
			m.Files = slices.Concat(whole[last].Files, m.Files)
			m.Text, m.Reasoning, whole = whole[last].Text+m.Text, whole[last].Reasoning+m.Reasoning, whole[:last]
		}
		goesOn = hosted && len(m.Calls) == 0 && m.Private == nil
		if gjson.GetBytes(m.Private, "refused").Bool() {
			m.Text, m.Reasoning = "", ""
		}
		whole = append(whole, m)
	}
	return whole
}

// conversation spells the window, and gives a digest of all that comes before the reply.
// Its files are filled in when files is read.
func (s *step) conversation(files *history.Attachments) (messages []Message, prefix []byte) {
	digest := sha256.New()
	write(digest, s.system, string(s.endpoint.Params))
	for _, tool := range s.tools {
		write(digest, tool.Name, tool.Description, string(tool.Schema))
	}
	add := func(m Message) {
		messages = append(messages, m)
		write(digest, m.Text, string(m.Private))
		writeFiles(digest, m.Files)
		for _, call := range m.Calls {
			write(digest, call.ID, call.Result)
			writeFiles(digest, call.Files)
		}
	}
	var prompts []string
	var attached []protocol.File
	flush := func() {
		if len(prompts)+len(attached) > 0 {
			add(Message{FromUser: true, Text: strings.Join(prompts, "\n\n"), Files: files.List(attached)})
			prompts, attached = nil, nil
		}
	}
	usedIDs := map[string]bool{}
	for _, m := range s.window.Runs.Messages() {
		if strings.TrimSpace(m.Text) == "" {
			m.Text = ""
		}
		if strings.TrimSpace(m.Note) != "" {
			prompts = append(prompts, m.Note)
		}
		switch {
		case m.FromUser && m.Text == "" && m.Files != nil:
		case m.FromUser && m.Text == "":
			prompts = append(prompts, "(empty message)")
		case m.FromUser:
			prompts = append(prompts, m.Text)
		case history.Answered(m):
			// An assistant's message that was written in, or is another agent's, may answer nothing.
			if n := len(messages); len(prompts)+len(attached) == 0 && (n == 0 || len(messages[n-1].Calls) == 0) {
				prompts = append(prompts, "(no message)")
			}
			flush()
			kept := decode[keptStep](m.Private)
			own := kept.Author == s.author && (kept.Prefix == nil || bytes.Equal(kept.Prefix, digest.Sum(nil)))
			message := Message{Text: m.Text, Reasoning: m.Reasoning, ReasoningField: own && kept.ReasoningField}
			if own && kept.Epoch == s.memory.Epoch {
				message.Private = kept.Private
			}
			for _, call := range m.Calls {
				settled := settledCall(call, own, usedIDs)
				settled.Files = files.List(call.Files)
				message.Calls = append(message.Calls, settled)
			}
			add(message)
		}
		if attached = append(attached, m.Files...); m.Files != nil && !m.FromUser {
			// No API takes a file in the model's own turn.
			prompts = append(prompts, fmt.Sprintf("[You made %d of these files, in your last answer.]", len(m.Files)))
		}
	}
	flush()
	return messages, digest.Sum(nil)
}

func writeFiles(digest io.Writer, files []history.File) {
	for _, f := range files {
		write(digest, history.FileKey(f.File))
	}
}

// write adds texts to a digest, each after its length, so that no two lists give the same bytes.
func write(digest io.Writer, texts ...string) {
	for _, text := range texts {
		_, _ = fmt.Fprint(digest, len(text), ":", text)
	}
}

// settledCall gives a call the provider's own id, which some models rely on,
// unless that is missing, used already, or another model's.
func settledCall(call runtime.Call, own bool, usedIDs map[string]bool) Call {
	var kept keptCall
	if own {
		kept = decode[keptCall](call.Private)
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
