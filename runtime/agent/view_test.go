package agent_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// run is the events of one run.
type run []protocol.Event

func (r run) of(eventType string) (data []protocol.Data) {
	for _, e := range r {
		if e.Type == eventType {
			data = append(data, e.Data)
		}
	}
	return data
}

// joined gives the deltas of a type, but for those of superseded messages.
func (r run) joined(eventType string) string {
	var text strings.Builder
	endings := r.of(protocol.MessageCompleted)
	for _, d := range r.of(eventType) {
		if !slices.ContainsFunc(endings, func(end protocol.Data) bool { return end.MessageID == d.MessageID && end.Status == protocol.Superseded }) {
			text.WriteString(d.Text)
		}
	}
	return text.String()
}

func (r run) text() string      { return r.joined(protocol.MessageDelta) }
func (r run) reasoning() string { return r.joined(protocol.ReasoningDelta) }

func (r run) list(eventType string, describe func(protocol.Data) string) string {
	var items []string
	for _, d := range r.of(eventType) {
		items = append(items, describe(d))
	}
	return strings.Join(items, "; ")
}

func (r run) calls() string {
	return r.list(protocol.ToolCall, func(d protocol.Data) string { return d.Name + string(d.Args) })
}

func (r run) statuses(eventType string) string {
	return r.list(eventType, func(d protocol.Data) string { return d.Status })
}

// usage marks an estimate with ~ and leaves out its figures.
func (r run) usage() string {
	return r.list(protocol.RunUsage, func(d protocol.Data) string {
		if d.Estimated {
			return "~"
		}
		return fmt.Sprint(d.Model, " ", d.InputTokens, " ", d.OutputTokens)
	})
}

// ending gives the terminal event with its finish reason or code, or "".
func (r run) ending() string {
	last := r[len(r)-1]
	if last.Type != protocol.RunCompleted && last.Type != protocol.RunFailed && last.Type != protocol.RunCancelled {
		return ""
	}
	return strings.TrimSpace(strings.TrimPrefix(last.Type, "run.") + " " + last.Data.FinishReason + last.Data.Code)
}

func (r run) message() string { return r[len(r)-1].Data.Message }

// String gives what a user would see, on one line.
func (r run) String() string {
	parts := []string{r.reasoning(), r.text(), r.calls(), r.ending(), r.message()}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " | ")
}
