package vetting

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/files"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// The bounds of the hook's answer. docs/backend.md states them.
const (
	// briefingBytes bounds the system prompt and the note, each: about 64,000 tokens.
	briefingBytes = 256 << 10
	maxTools      = 1000
	nameBytes     = 128
	messageBytes  = 4 << 10
)

var errNoAnswer = protocol.Errorf(protocol.Unavailable, "the prompt could not be checked; try again")

// vet gives the action that stores a prompt, or else the prompt's answer.
func (l *Lines) vet(key store.Key, w *waiter) (machine.Action, protocol.Answer) {
	ctx, cancel := context.WithDeadline(l.ctx, w.deadline)
	defer cancel()
	p := w.prompt
	state, answer := l.lookUp(ctx, key, p)
	if answer != nil {
		return nil, *answer
	}
	agent, unknown := l.Listed.Choose(p.Agent)
	if unknown != nil {
		return nil, protocol.Refusal(unknown)
	}
	request := types.HookRequest{
		Space: key.Space, User: w.from.User, Claims: json.RawMessage(cmp.Or(string(w.from.Claims), "{}")), SessionID: key.ID, RunID: p.RunID,
		Agent: agent, Text: p.Text, Context: bytes.Clone(p.Context), Metadata: bytes.Clone(p.Metadata), SessionMetadata: map[string]string{},
	}
	maps.Copy(request.SessionMetadata, state.Metadata)
	var missing *protocol.Error
	if request.Files, missing = l.describeFiles(ctx, key, p.Files); missing != nil {
		return nil, protocol.Refusal(missing)
	}
	accepted, err := l.ask(ctx, request)
	if refusal, ok := errors.AsType[*types.Refusal](err); ok && refusal != nil {
		// Another instance may have stored this prompt meanwhile, and so have used up the quota.
		if _, answer := l.lookUp(l.ctx, key, p); answer != nil {
			return nil, *answer
		}
		message := cmp.Or(clip(refusal.Message, messageBytes), "the prompt was refused")
		return nil, protocol.Refusal(&protocol.Error{Code: protocol.Refused, Message: message, Reason: clip(refusal.Code, nameBytes)})
	}
	if err = cmp.Or(err, l.check(accepted)); err != nil {
		l.Log.Error().Str("space", key.Space).Str("session", key.ID).Str("run", p.RunID).Err(err).Msg("the hook failed, so the prompt is refused")
		return nil, protocol.Refusal(errNoAnswer)
	}
	accepted.Tools = slices.Clone(accepted.Tools)
	return machine.Prompt(p, w.from, accepted), protocol.Answer{}
}

// lookUp gives the session's state, or the answer to a prompt whose runId is known, or cannot be looked up.
func (l *Lines) lookUp(ctx context.Context, key store.Key, p protocol.PromptCommand) (state *machine.State, answer *protocol.Answer) {
	err := l.Read(ctx, key, func(view logread.View, _ int) (err error) {
		state, answer = view.State, nil
		if view.Next > 0 {
			answer, err = machine.Repeated(p, func(name string) ([]byte, error) { return view.Entry(ctx, name) })
		}
		return err
	})
	if err != nil {
		return nil, new(protocol.Refusal(err))
	}
	return state, answer
}

// describeFiles gives a prompt's files as its event would have them.
func (l *Lines) describeFiles(ctx context.Context, key store.Key, named []protocol.File) (described []protocol.File, err *protocol.Error) {
	if len(named) == 0 {
		return []protocol.File{}, nil
	}
	err = l.Read(ctx, key, func(view logread.View, _ int) error {
		described = slices.Clone(named)
		for i, file := range named {
			if file.URL != "" {
				continue
			}
			entry, err := files.Find(ctx, view, file.FileID)
			if entry == nil {
				return cmp.Or[error](err, machine.NoFile(file.FileID))
			}
			described[i] = entry.File
		}
		return nil
	})
	return described, err
}

// ask calls the hook, and does not wait for one that outlasts ctx.
func (l *Lines) ask(ctx context.Context, request types.HookRequest) (types.HookAnswer, error) {
	var answer types.HookAnswer
	ended := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("it panicked: %v\n%s", cause, debug.Stack())
			}
			ended <- err
		}()
		err = errors.New("it did not return") // stands after Goexit
		answer, err = l.Hook(ctx, request)
	}()
	select {
	case err := <-ended:
		return answer, err
	case <-ctx.Done():
		return types.HookAnswer{}, fmt.Errorf("it gave no answer within %s: %w", l.Timeout, ctx.Err())
	}
}

// check says what is wrong with an answer, without quoting its texts.
func (l *Lines) check(a types.HookAnswer) error {
	switch {
	case a.NoAgent && a.Agent != "":
		return errors.New("it gave both Agent and NoAgent")
	case a.Agent != "" && !slices.Contains(l.All, a.Agent):
		return fmt.Errorf("it chose the agent %.128q; the agents are %s", a.Agent, strings.Join(l.All, ", "))
	case a.Text != "" && strings.TrimSpace(a.Text) == "":
		return errors.New("its text is only white space")
	case len(a.Text) > l.PromptBytes:
		return fmt.Errorf("its text is %d bytes; the limit is %d", len(a.Text), l.PromptBytes)
	case len(a.System) > briefingBytes || len(a.Note) > briefingBytes:
		return fmt.Errorf("its system is %d bytes and its note %d; the limit of each is %d", len(a.System), len(a.Note), briefingBytes)
	case len(a.Tools) > maxTools || slices.ContainsFunc(a.Tools, func(name string) bool { return len(name) > nameBytes }):
		return fmt.Errorf("its tools are past the limit of %d names of %d bytes", maxTools, nameBytes)
	}
	return nil
}

func clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}
