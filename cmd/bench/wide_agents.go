//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/tidwall/gjson"
)

// browserPrompt has the demo agent call each of that many tools of a page.
func browserPrompt(session string, tools int) protocol.Frame {
	prompt := protocol.Frame{Type: protocol.Prompt, SessionID: session, Text: "/browser"}
	schema := json.RawMessage(`{"type":"object","properties":{"selector":{"type":"string"},"maxLength":{"type":"integer"}}}`)
	for i := range tools {
		prompt.Tools = append(prompt.Tools, protocol.ClientTool{Name: fmt.Sprint("tool", i), Description: prose(200), Schema: schema})
	}
	return prompt
}

// answerCalls sends such a prompt, and claims and answers each call. It gives the time from the calls to the run's end.
func (u user) answerCalls(prompt protocol.Frame, output string) (time.Duration, error) {
	var calls []string
	_, err := u.time(prompt, func(m client.Message) bool {
		for _, event := range m.Events {
			if isType(protocol.ToolCall)(event) {
				calls = append(calls, gjson.GetBytes(event, "data.callId").Str)
			}
		}
		return len(calls) == len(prompt.Tools)
	})
	if err != nil {
		return 0, err
	}
	send := func(f protocol.Frame) {
		for _, f.CallID = range calls {
			u.Send(f)
		}
	}
	return timed(func() error {
		send(protocol.Frame{Type: protocol.Claim, SessionID: prompt.SessionID, ClaimID: "mine"})
		if err := u.until(nth(len(calls), func(m client.Message) bool { return m.Granted != nil && *m.Granted })); err != nil {
			return err
		}
		send(protocol.Frame{Type: protocol.Result, SessionID: prompt.SessionID, ClaimID: "mine", Output: protocol.AppendJSON(nil, output)})
		return u.until(has(protocol.RunCompleted))
	})
}

func (w *wide) tools(ctx context.Context, n int) error {
	answer := func(label string, tools int, output string) error {
		return w.overBoth(ctx, label, func(u user, session string) (time.Duration, error) {
			return u.answerCalls(browserPrompt(session, tools), output)
		})
	}
	return errors.Join(
		answer("a claim and a result of n KiB, to the run's end", 1, prose(n<<10)),
		answer("those of n calls at once, of 200 bytes", n, prose(200)))
}

// agents times each kind of agent against the mock, in sessions of n runs.
func (w *wide) agents(ctx context.Context, n int) error {
	kinds := []string{"openai", "openai-responses", "anthropic", "agui", "ai-sdk"}
	mock, err := w.mock(ctx, w.server, false)
	if err != nil {
		return err
	}
	agents := map[string]any{"demo": map[string]string{"kind": "demo"}}
	for _, kind := range kinds {
		agents[kind] = map[string]string{"kind": kind, "url": mock + "/" + kind, "model": "paced"}
	}
	file := filepath.Join(w.dir, "agents.json")
	if err := os.WriteFile(file, protocol.AppendJSON(nil, map[string]any{"agents": agents, "default": "demo"}), 0o600); err != nil {
		return err
	}
	if err := w.restartWith(ctx, "HOLDFAST_AGENTS="+file); err != nil {
		return err
	}
	// The sessions grow side by side, since that is not what is timed.
	err = atOnce(len(kinds)+1, -1, func(k int) error {
		return w.as(ctx, func(u user) (err error) {
			if k == len(kinds) {
				return w.work(ctx, u, "work", n)
			}
			for i := 0; i < n && err == nil; i++ {
				_, _, err = u.askAgent(kinds[k], kinds[k], 50)
			}
			return err
		})
	})
	for i := 0; i < len(kinds) && err == nil; i++ {
		err = w.as(ctx, func(u user) error { return w.agent(u, kinds[i], n) })
	}
	return err
}

func (u user) askAgent(agent, session string, tokens int) (first, whole time.Duration, err error) {
	return u.run(protocol.Frame{Type: protocol.Prompt, SessionID: session, Agent: agent, Text: prose(100) + "\n" + streamPrompt(tokens, 0)})
}

// work fills a session with n runs that each have a call with a result of 500 bytes, and one in 20 a picture of 500 KiB.
func (w *wide) work(ctx context.Context, u user, session string, n int) (err error) {
	for i := 0; i < n && err == nil; i++ {
		prompt := browserPrompt(session, 1)
		if i%20 == 0 {
			prompt.Files = []protocol.File{{FileID: fmt.Sprint("f", i)}}
			err = w.put(ctx, session, prompt.Files[0].FileID, picture(500<<10))
		}
		if err == nil {
			_, err = u.answerCalls(prompt, prose(500))
		}
	}
	return err
}

func (w *wide) agent(u user, kind string, n int) error {
	next := func(label, session string) error {
		return w.repeat(kind+": "+label, 5, func(int) (time.Duration, error) {
			first, _, err := u.askAgent(kind, session, 1)
			return first, err
		})
	}
	return errors.Join(
		next("prompt to first token, after n runs", kind),
		next("the same, with a call in each and a picture in each 20th", "work"),
		w.repeat(kind+": an unpaced answer of 100 n tokens", 3, func(int) (time.Duration, error) {
			_, whole, err := u.askAgent(kind, w.newName(), 100*n)
			return whole, err
		}))
}
