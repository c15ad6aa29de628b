//go:build unix

package ownagent

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// chat is a session, used over HTTP.
type chat struct {
	t      *testing.T
	server *testkit.Server
	id     string
	// prompt and runID are those of its latest run.
	prompt, runID string
}

func (c *chat) post(command string, fields map[string]any) {
	c.t.Helper()
	status, answer := c.server.Do(http.MethodPost, "/api/sessions/"+c.id+"/"+command, string(protocol.AppendJSON(nil, fields)))
	require.Less(c.t, status, http.StatusMultipleChoices, answer)
}

// ask sends a prompt, in place of the run that replaces names, if any.
func (c *chat) ask(runID, prompt, replaces string) {
	c.t.Helper()
	c.runID, c.prompt = runID, prompt
	fields := map[string]any{"runId": runID, "text": prompt}
	if replaces != "" {
		fields["replaces"] = replaces
	}
	c.post(protocol.Prompt, fields)
}

func (c *chat) log() []protocol.Event {
	c.t.Helper()
	status, body := c.server.Do(http.MethodGet, "/api/sessions/"+c.id+"/history?before=1000000&compact=true", "")
	require.Equal(c.t, http.StatusOK, status, body)
	var page struct{ Events []json.RawMessage }
	require.NoError(c.t, json.Unmarshal([]byte(body), &page))
	events := testkit.Decode(c.t, page.Events)
	require.NoError(c.t, logcheck.Check(events))
	return events
}

// advance approves what waits, and reports whether the latest run has ended.
func (c *chat) advance() bool {
	events := c.log()
	resolved := runtimetest.All(events, protocol.ApprovalResolved)
	for _, asked := range runtimetest.All(events, protocol.ApprovalRequested) {
		if !slices.ContainsFunc(resolved, func(d protocol.Data) bool { return d.ApprovalID == asked.ApprovalID }) {
			c.post(protocol.Approve, map[string]any{"approvalId": asked.ApprovalID, "approved": true})
		}
	}
	return slices.ContainsFunc(events, runtimetest.Ended(c.runID))
}

// finish approves all until the latest run has ended, and gives the log.
func (c *chat) finish() []protocol.Event {
	c.t.Helper()
	await(c.t, "the end of "+c.prompt, c.advance)
	return c.log()
}

func (c *chat) until(eventType string, count int) {
	c.t.Helper()
	await(c.t, eventType, func() bool { return len(runtimetest.All(c.log(), eventType)) >= count })
}

// outline spells the conversation that a user sees: a line for each prompt, reply and call.
func outline(events []protocol.Event) (lines []string) {
	type node struct {
		seq             int64
		messageID, text string
	}
	var nodes []node
	for _, e := range events {
		d := e.Data
		ofMessage := func(n node) bool { return n.messageID == d.MessageID }
		switch {
		case e.Type == protocol.RunStarted && d.Replaces != nil:
			nodes = slices.DeleteFunc(nodes, func(n node) bool { return n.seq >= *d.Replaces })
		case e.Type == protocol.MessageUser, e.Type == protocol.MessageStarted:
			nodes = append(nodes, node{e.Seq, d.MessageID, d.Text})
		case e.Type == protocol.MessageDelta:
			nodes[slices.IndexFunc(nodes, ofMessage)].text += d.Text
		case e.Type == protocol.MessageRetracted, e.Type == protocol.MessageCompleted && d.Status == protocol.Superseded:
			nodes = slices.DeleteFunc(nodes, ofMessage)
		case e.Type == protocol.ToolCall:
			nodes = append(nodes, node{seq: e.Seq, text: effectOf(d.Args)})
		}
	}
	for _, n := range nodes {
		if n.text != "" {
			lines = append(lines, n.text)
		}
	}
	return lines
}

// requireAnswer checks that the latest run completed, and that the model wrote its answer from what the user sees.
func (r *rig) requireAnswer(c *chat) (seen []string) {
	c.t.Helper()
	events := c.finish()
	last, seen := events[len(events)-1], outline(events)
	require.Equal(c.t, protocol.RunCompleted, last.Type, "%s: %s", c.prompt, last.Data.Message)
	answer, calls := seen[len(seen)-1], r.model.callsFor(c.prompt)
	i := slices.IndexFunc(calls, func(call modelCall) bool { return call.reply == answer })
	require.True(c.t, i >= 0 && strings.HasSuffix(answer, answered), "%s ends in no whole answer: %q", c.prompt, seen)
	require.Equal(c.t, seen[:len(seen)-1], calls[i].input, "the model's input for %s", c.prompt)
	return seen
}
