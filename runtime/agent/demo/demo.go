// Package demo is an agent that needs no model, for trying and testing the gateway.
//
// Any prompt gives nine events, with one tool call. These give others:
//
//	/stream N RATE  one message of N tokens, RATE a second (0: unpaced)
//	/approve        a tool call that waits for approval
//	/browser        a call of each tool that the prompt declares
//	/plan           a plan, a sub-agent and a custom event
//	/fail           a run that fails mid-message
package demo

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// beat is the time between two events, slow enough to watch and to drop a socket in.
const beat = 150 * time.Millisecond

// Agent is the demo agent. It needs [Tools].
type Agent struct {
	// Metered logs an estimated usage for each step, under the model "demo", so that billing can be tried without a key.
	Metered bool
}

// Step implements [runtime.Agent].
func (a Agent) Step(ctx context.Context, turn *runtime.Turn) error {
	if a.Metered {
		turn.StartUsage("demo", int64(len(strings.Fields(turn.Prompt))))
	}
	command, args, _ := strings.Cut(strings.TrimSpace(turn.Prompt), " ")
	if command == "/stream" {
		return stream(ctx, turn, args)
	}
	var said []runtime.Message
	for exchange, err := range turn.History(ctx) {
		if err != nil {
			return err
		}
		for _, m := range exchange.Messages {
			if !m.FromUser {
				said = append(said, m)
			}
		}
		break
	}
	switch command {
	case "/approve":
		return approve(ctx, turn, said)
	case "/browser":
		return browser(turn, said)
	case "/plan":
		return plan(ctx, turn)
	case "/fail":
		if err := play(ctx, func() { turn.Text(FailStart) }, func() {}); err != nil {
			return err
		}
		return &runtime.RunError{Code: "demo_failure", Message: "the demo failed, as /fail asked"}
	}
	return answer(ctx, turn, said)
}

func answer(ctx context.Context, turn *runtime.Turn, said []runtime.Message) error {
	text := AnswerEnd
	switch {
	case turn.Step == 0:
		turn.KeepOpen()
		return play(ctx, turn.StartMessage, func() { turn.Text(AnswerStart) }, func() {
			turn.Call(runtime.CallRequest{Name: "read_file", Args: json.RawMessage(`{"path":"notes.md"}`)})
		})
	case len(said) > 1:
		return nil // a crash came between the message's end and the run's
	case said[0].Text == "":
		text = AnswerStart + text // a crash superseded the message, with its first half
	}
	return play(ctx, func() { turn.Text(text) }, turn.EndMessage, func() {})
}

func approve(ctx context.Context, turn *runtime.Turn, said []runtime.Message) error {
	if turn.Step == 0 {
		return play(ctx, func() { turn.Text(ApproveStart) }, func() {
			turn.Call(runtime.CallRequest{Name: "write_file", Args: json.RawMessage(`{"path":"todo.md","content":"- Try /plan next"}`)})
		})
	}
	return play(ctx, func() { turn.Text(ApproveEnd(said[0].Calls[0].Status)) })
}

func browser(turn *runtime.Turn, said []runtime.Message) error {
	if turn.Step > 0 {
		for _, call := range said[0].Calls {
			turn.Text("The call of " + call.Name + " is " + call.Status + ": " + string(call.Output) + "\n")
		}
		return nil
	}
	turn.Text("I'll ask each tool that the prompt declared.")
	for _, tool := range turn.Tools {
		if tool.Client {
			turn.Call(runtime.CallRequest{Name: tool.Name})
		}
	}
	return nil
}

func plan(ctx context.Context, turn *runtime.Turn) error {
	show := func(first, second string) {
		turn.Plan(protocol.PlanStep{Text: "Look through the notes", Status: first}, protocol.PlanStep{Text: "Sum them up", Status: second})
	}
	var sub *runtime.Subagent
	return play(ctx,
		func() { show("in_progress", "pending") },
		func() {
			sub = turn.Subagent("researcher")
			sub.Text(PlanResearch)
		},
		func() {
			sub.End(nil)
			show("completed", "in_progress")
		},
		func() { turn.Custom("progress", map[string]int{"done": 1, "of": 2}) },
		func() { turn.Reasoning(PlanReasoning) },
		func() {
			turn.Text(PlanAnswer)
			show("completed", "completed")
		})
}

// play does each act a beat after the one before.
func play(ctx context.Context, acts ...func()) error {
	for _, act := range acts {
		if err := sleep(ctx, beat); err != nil {
			return err
		}
		act()
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
