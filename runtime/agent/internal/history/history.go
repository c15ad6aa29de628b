// Package history fits a conversation and its tools into a model's request.
package history

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/tidwall/gjson"
)

const (
	// bytesPerToken suits English prose. Denser text is corrected by the provider's refusal.
	bytesPerToken = 4
	// framingTokens is what a message or a call costs beyond its text.
	framingTokens = 4
)

// Runs is a conversation, newest run first. The first is the current one.
type Runs []runtime.Exchange

// Messages gives the conversation in the order in which it took place.
func (r Runs) Messages() []runtime.Message {
	var messages []runtime.Message
	for _, run := range slices.Backward(r) {
		messages = append(messages, run.Messages...)
	}
	return messages
}

// Notes gives what the hook added to the prompts, oldest first.
func (r Runs) Notes() (notes []string) {
	for _, m := range r.Messages() {
		if m.Note != "" {
			notes = append(notes, m.Note)
		}
	}
	return notes
}

// Tokens estimates the size of r.
func (r Runs) Tokens() (sum int) {
	for _, run := range r {
		sum += tokens(run.Messages)
	}
	return sum
}

// Overhead estimates what each request holds beside the conversation.
func Overhead(system string, tools []runtime.Tool) int {
	size := len(System(system, tools))
	for _, tool := range tools {
		size += len(tool.Name) + len(tool.Description) + len(tool.Schema)
	}
	return size / bytesPerToken
}

func tokens(messages []runtime.Message) int { return tokensUpTo(messages, 1<<30) }

// tokensUpTo estimates messages as they would be with each text and output cut to limit bytes.
func tokensUpTo(messages []runtime.Message, limit int) (sum int) {
	limit += len(cutMark)
	for _, message := range messages {
		size := min(len(message.Text), limit) + min(len(message.Note), limit)
		for _, file := range filesOf(message) {
			size += min(fileSize(file), limit)
		}
		if len(message.Calls) > 0 {
			size += min(len(message.Reasoning), limit)
		}
		for _, call := range message.Calls {
			size += len(call.Name) + len(call.Args) + min(len(call.Output), limit)
		}
		sum += size/bytesPerToken + framingTokens*(1+2*len(message.Calls))
	}
	return sum
}

// Answered reports whether a message is the agent's, and has something that a provider would accept.
func Answered(message runtime.Message) bool {
	return !message.FromUser && (len(message.Calls) > 0 || strings.TrimSpace(message.Text) != "")
}

// Result gives what a model is told of a call. It is never empty.
func Result(call runtime.Call) string {
	text := plain(call.Output)
	if strings.TrimSpace(text) == "" {
		text = "(no output)"
	}
	if call.Status != protocol.Completed {
		text = "Error: " + text
	}
	if call.Truncated {
		text += "\n[The output was cut here: it is too long.]"
	}
	return text
}

// plain gives a JSON string's text, and any other JSON as it is.
func plain(output json.RawMessage) string {
	value := gjson.ParseBytes(output)
	if value.Type == gjson.String {
		return value.Str
	}
	return string(output)
}
