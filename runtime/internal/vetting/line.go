package vetting

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/types"
	"github.com/rs/zerolog"
)

// Options are what [Lines] needs of the runtime.
type Options struct {
	Hook types.Hook
	// Timeout counts from a prompt's arrival, and so includes its wait in the line.
	Timeout time.Duration
	// Listed names the agents that a prompt may ask for, and All those that the hook may.
	Listed, All machine.Agents
	PromptBytes int
	// Read calls read with a view that holds each acknowledged commit.
	Read   func(ctx context.Context, key store.Key, read func(logread.View, int) error) *protocol.Error
	Submit func(store.Key, machine.Action, func(protocol.Answer))
	Log    zerolog.Logger
}

// Lines holds the prompts that wait for the hook. Its methods may be called at once.
type Lines struct {
	Options
	ctx     context.Context
	workers sync.WaitGroup

	mu sync.Mutex
	// lines has an entry, which may be empty, for each session that has a worker.
	lines map[store.Key][]*waiter
}

type waiter struct {
	prompt   protocol.PromptCommand
	from     machine.Sender
	deadline time.Time
	done     func(protocol.Answer)
	// cancels submits the cancels that name it. The mutex guards it.
	cancels []func()
}

// New gives lines that refuse each prompt once ctx has ended.
func New(ctx context.Context, opts Options) *Lines {
	return &Lines{Options: opts, ctx: ctx, lines: map[store.Key][]*waiter{}}
}

// Prompt submits a prompt, which must have its RunID, if the hook accepts it. It does not wait.
func (l *Lines) Prompt(key store.Key, prompt protocol.PromptCommand, from machine.Sender, done func(protocol.Answer)) {
	l.mu.Lock()
	if l.ctx.Err() != nil {
		l.mu.Unlock()
		done(protocol.Refusal(errNoAnswer))
		return
	}
	defer l.mu.Unlock()
	line, working := l.lines[key]
	l.lines[key] = append(line, &waiter{prompt: prompt, from: from, deadline: time.Now().Add(l.Timeout), done: done})
	if !working {
		l.workers.Go(func() { l.work(key) })
	}
}

// After calls submit once no prompt that the cancel is for waits for the hook: at once, if none does.
func (l *Lines) After(key store.Key, cancel protocol.CancelCommand, submit func()) {
	l.mu.Lock()
	for _, w := range slices.Backward(l.lines[key]) {
		if cancel.All || w.prompt.RunID == cancel.RunID {
			w.cancels = append(w.cancels, submit)
			l.mu.Unlock()
			return
		}
	}
	l.mu.Unlock()
	submit()
}

// Wait returns when all prompts have been answered. Call it after the context has ended.
func (l *Lines) Wait() {
	l.mu.Lock() // no worker starts after this
	working := len(l.lines) > 0
	l.mu.Unlock()
	if working {
		l.workers.Wait()
	}
}

func (l *Lines) work(key store.Key) {
	for w := l.first(key); w != nil; w = l.first(key) {
		answered := make(chan struct{})
		done := func(answer protocol.Answer) {
			w.done(answer)
			close(answered)
		}
		if action, answer := l.vet(key, w); action != nil {
			l.Submit(key, action, done)
		} else {
			done(answer)
		}
		for _, submit := range l.removeFirst(key) {
			submit()
		}
		<-answered // The next may be its duplicate, which only the commit shows.
	}
}

// first gives the head of a line, or ends the line if that is empty.
func (l *Lines) first(key store.Key) *waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if line := l.lines[key]; len(line) > 0 {
		return line[0]
	}
	delete(l.lines, key)
	return nil
}

func (l *Lines) removeFirst(key store.Key) (cancels []func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	cancels = l.lines[key][0].cancels
	l.lines[key] = slices.Delete(l.lines[key], 0, 1)
	return cancels
}
