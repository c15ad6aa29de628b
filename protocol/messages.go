package protocol

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// The roles of messages.
const (
	RoleUser      = "user"
	RoleAssistant = "assistant"
)

// MessagesPerPage is the size of a page of messages that names none.
const MessagesPerPage = 100

// Message is what a user or an agent said, with the calls that came after it.
type Message struct {
	// ID is the messageId. Calls that follow no message of the agent get one with no text, and the first one's callId.
	ID    string `json:"id"`
	RunID string `json:"runId"`
	// Seq and Time are those of its first event.
	Seq  int64  `json:"seq"`
	Time int64  `json:"time"`
	Role string `json:"role"`
	Text string `json:"text"`

	By        string          `json:"by,omitempty"`
	Files     []File          `json:"files,omitempty"`
	Metadata  json.RawMessage `json:"metadata,omitempty"`
	Reasoning string          `json:"reasoning,omitempty"`
	Calls     []MessageCall   `json:"calls,omitempty"`
	Sources   []MessageSource `json:"sources,omitempty"`
	// Status is "streaming", "completed", "cancelled" or "failed". A user's message has none, nor has one of calls alone.
	Status string `json:"status,omitempty"`
}

// MessageSource is a page or a document that a message draws on.
type MessageSource struct {
	URL   string `json:"url,omitempty"`
	Title string `json:"title,omitempty"`
}

// MessageCall is a tool call and, once it has ended, its result.
type MessageCall struct {
	CallID string          `json:"callId"`
	Name   string          `json:"name"`
	Args   json.RawMessage `json:"args,omitempty"`
	// Status is "running", "waiting" for approval, or that of its tool.result.
	Status    string          `json:"status"`
	Output    json.RawMessage `json:"output,omitempty"`
	Files     []File          `json:"files,omitempty"`
	Truncated bool            `json:"truncated,omitempty"`
}

// MessagePage is a stretch of a conversation, oldest first.
type MessagePage struct {
	Messages []Message `json:"messages"`
	// HasMore says that there are older messages.
	HasMore bool `json:"hasMore"`
}

// MessagesQuery asks for the newest messages, or the newest whose Seq is below Before.
type MessagesQuery struct {
	Before *int64
	// Limit is the most messages to give. The default is [MessagesPerPage].
	Limit int
}

// MessagesQuery validates the members as that query.
func (m Members) MessagesQuery() (MessagesQuery, *Error) {
	var f Frame
	err := m.each("the query", nil, []string{"before", "limit"}, func(v field) *Error { return f.set(v.name, v.raw, Limits{}) })
	return MessagesQuery{Before: f.Before, Limit: f.Limit}, err
}

// BatchMessages bounds the messages that one command writes in, since they are one commit.
const BatchMessages = 500

// MessagesCommand writes messages into a session, as runs that no agent answers.
type MessagesCommand struct {
	// RunID is the batch's idempotency key. Its runs are RunID.1, RunID.2 and so on.
	RunID    string
	Messages []NewMessage
	// IfBusy is Interrupt, or else a busy session refuses the batch.
	IfBusy IfBusy
}

func (MessagesCommand) command() {}

// NewMessage is a message to write in.
type NewMessage struct {
	Role string `json:"role"`
	Text string `json:"text"`
	// By is its author. The default is the user who writes it in.
	By       string          `json:"by,omitempty"`
	Files    []File          `json:"files,omitempty"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
}

// MessagesCommand validates the members as that command.
func (m Members) MessagesCommand(limits Limits) (c MessagesCommand, err *Error) {
	const runIDBytes = idBytes - len(".500")
	err = m.each("the body", []string{"runId", "messages"}, []string{"ifBusy"}, func(v field) (err *Error) {
		switch v.name {
		case "runId":
			if c.RunID, err = v.id(); len(c.RunID) > runIDBytes {
				err = v.tooLarge(len(c.RunID), runIDBytes)
			}
		case "ifBusy":
			if c.IfBusy, _ = v.ifBusy(); c.IfBusy != Reject && c.IfBusy != Interrupt {
				err = v.expected("reject or interrupt")
			}
		case "messages":
			c.Messages, err = v.messages(limits)
		}
		return err
	})
	return c, err
}

func (v field) messages(limits Limits) (messages []NewMessage, err *Error) {
	if list := gjson.ParseBytes(v.raw); list.IsArray() {
		list.ForEach(func(_, item gjson.Result) bool {
			if len(messages) == BatchMessages {
				err = Errorf(TooLarge, "there are more than %d messages; send them in several batches", BatchMessages)
				return false
			}
			var message NewMessage
			if message, err = newMessage(item, limits); err != nil {
				err = Errorf(err.Code, "messages[%d]: %s", len(messages), err.Message)
			}
			messages = append(messages, message)
			return err == nil
		})
	}
	if messages == nil {
		err = v.expected("a list of at least one message")
	}
	return messages, err
}

func newMessage(item gjson.Result, limits Limits) (m NewMessage, err *Error) {
	const byBytes = 512 // as a token's sub
	if !item.IsObject() {
		return m, Errorf(BadFrame, "a message must be an object with role and text")
	}
	members, err := Split([]byte(item.Raw))
	if err != nil {
		return m, err
	}
	var f Frame // text, files and metadata are as a prompt's
	err = members.each("a message", []string{"role"}, []string{"text", "files", "by", "metadata"}, func(v field) (err *Error) {
		switch v.name {
		case "role":
			if m.Role, _ = v.text(idBytes); m.Role != RoleUser && m.Role != RoleAssistant {
				err = v.expected("user or assistant")
			}
		case "by":
			m.By, err = v.text(byBytes)
		default:
			err = f.set(v.name, v.raw, limits)
		}
		return err
	})
	if err == nil {
		err = members.checkSaysSomething("a message", f)
	}
	m.Text, m.Files, m.Metadata = f.Text, f.Files, f.Metadata
	return m, err
}

// each checks that m has the required fields and no unknown one, and reads those that it has.
func (m Members) each(what string, required, optional []string, read func(field) *Error) *Error {
	known := slices.Concat(required, optional)
	for name := range m {
		if !slices.Contains(known, name) {
			return Errorf(BadFrame, "unknown field %.40q; %s takes %s", name, what, strings.Join(known, ", "))
		}
	}
	for i, name := range known {
		if m.has(name) {
			if err := read(field{name, m[name]}); err != nil {
				return err
			}
		} else if i < len(required) {
			return Errorf(BadFrame, "%s needs %s", what, name)
		}
	}
	return nil
}
