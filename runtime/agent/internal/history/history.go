// Package history fits a conversation into a model's context.
package history

import (
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

const (
	// bytesPerToken suits English prose. Denser text is corrected by the provider's refusal.
	bytesPerToken = 4
	// framingTokens is what a message or a call costs beyond its text.
	framingTokens = 4
	// leastOutput is how many bytes of a tool's output are worth sending.
	leastOutput = 400
	// passOver bounds how many unanswered prompts that do not fit are left out
	// without ending the history, so that one huge paste does not hide all before it.
	passOver = 3
	cutMark  = "\n[The output was cut here: it is too long.]"
)

// Runs is a conversation, newest run first. The first is the current one.
type Runs []runtime.Exchange

// Fit gives the part of r that fits in a smaller budget.
func (r Runs) Fit(budget int) Runs {
	fitted, _ := Load(func(yield func(runtime.Exchange, error) bool) { // This source has no errors.
		for _, run := range r {
			if !yield(run, nil) {
				return
			}
		}
	}, budget)
	return fitted
}

// WithoutUnanswered gives r without the earlier runs in which the agent said nothing.
func (r Runs) WithoutUnanswered() (kept Runs) {
	for age, run := range r {
		if age == 0 || slices.ContainsFunc(run.Messages, Answered) {
			kept = append(kept, run)
		}
	}
	return kept
}

// Load takes whole runs, and reads no further than the first that does not fit in
// budget tokens. Only a run that is too large by itself is shortened. The current
// one is never left out.
func Load(newestFirst iter.Seq2[runtime.Exchange, error], budget int) (Runs, error) {
	var runs Runs
	left, passed := budget, 0
	for run, err := range newestFirst {
		if err != nil {
			return nil, err
		}
		size := tokens(run.Messages)
		if size > budget {
			run.Messages = shorten(run.Messages, min(left, budget*3/4))
			size = tokens(run.Messages)
		}
		switch {
		case size <= left || len(runs) == 0:
			runs, left = append(runs, run), left-size
		case passed < passOver && !slices.ContainsFunc(run.Messages, Answered):
			passed++
		default:
			return runs, nil
		}
	}
	return runs, nil
}

// shorten cuts a run's longest tool outputs. If that is not enough, it leaves out
// the oldest steps, but never a prompt or the last step.
func shorten(messages []runtime.Message, budget int) []runtime.Message {
	short := cutOutputs(messages, leastOutput)
	last := len(short) - 1
	for last > 0 && short[last].FromUser {
		last--
	}
	excess := tokens(short) - budget
	var kept []runtime.Message
	for i, message := range messages {
		if excess > 0 && !message.FromUser && i != last {
			excess -= tokens(short[i : i+1])
			continue
		}
		kept = append(kept, message)
	}
	for limit := budget * bytesPerToken; limit > leastOutput; limit = limit * 3 / 4 {
		if tokensUpTo(kept, limit) <= budget {
			return cutOutputs(kept, limit)
		}
	}
	return cutOutputs(kept, leastOutput)
}

// cutOutputs gives a copy of messages in which no output is longer than limit bytes of JSON.
func cutOutputs(messages []runtime.Message, limit int) []runtime.Message {
	messages = slices.Clone(messages)
	for i := range messages {
		calls := slices.Clone(messages[i].Calls)
		for j, call := range calls {
			text := plain(call.Output)
			for len(call.Output) > limit {
				text = strings.ToValidUTF8(text[:min(len(text)-1, int(int64(len(text))*int64(limit)/int64(len(call.Output))))], "")
				call.Output, call.Truncated = upstream.Marshal(text), true
			}
			calls[j] = call
		}
		messages[i].Calls = calls
	}
	return messages
}

// Messages gives the conversation in the order in which it took place.
func (r Runs) Messages() []runtime.Message {
	var messages []runtime.Message
	for _, run := range slices.Backward(r) {
		messages = append(messages, run.Messages...)
	}
	return messages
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
	size := len(system)
	for _, tool := range tools {
		size += len(tool.Name) + len(tool.Description) + len(tool.Schema)
	}
	return size / bytesPerToken
}

func tokens(messages []runtime.Message) int { return tokensUpTo(messages, 1<<30) }

func tokensUpTo(messages []runtime.Message, outputLimit int) (sum int) {
	for _, message := range messages {
		size := len(message.Text)
		if len(message.Calls) > 0 {
			size += len(message.Reasoning)
		}
		for _, call := range message.Calls {
			size += len(call.Name) + len(call.Args) + min(len(call.Output), outputLimit)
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
		text += cutMark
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
