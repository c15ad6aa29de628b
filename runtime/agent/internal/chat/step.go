package chat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

const (
	// maxPauses bounds how often a provider may pause one reply to run its own tools.
	maxPauses = 20
	// slowAfter is how long a model may take to begin its reply before users are told so.
	slowAfter = 20 * time.Second
)

// step is what the requests of one step share.
type step struct {
	*Agent
	turn     *runtime.Turn
	system   string
	tools    []runtime.Tool
	overhead int

	// window is the history to send next, and memory what the session keeps if that succeeds.
	window history.Window
	memory memory
	// stuck says that the run before this one got no answer either.
	stuck    bool
	attempts int
	// first is the window that was refused, if one was, and fallbacks those yet to be tried.
	first     *history.Window
	fallbacks []history.Window
	// unshrunk is the first window that was too long, if one was.
	unshrunk *history.Window
}

// load reads as much history as can be sent, under the newest memory that this model left in it.
func (s *step) load(ctx context.Context) error {
	w := history.Window{Budget: s.endpoint.ContextTokens - s.overhead}
	recalled, age := false, 0
	for run, err := range s.turn.History(ctx) {
		if err != nil {
			return err
		}
		if !recalled {
			s.memory, recalled = s.recall(run)
			w.Remembered, w.Budget = s.memory.Cut, min(w.Budget, cmp.Or(s.memory.Budget, w.Budget))
		}
		run.Messages = replies(run.Messages)
		if age++; age == 2 {
			s.stuck = len(run.Messages) == 0 || !history.Answered(run.Messages[len(run.Messages)-1])
		}
		if !w.Add(run) {
			break
		}
	}
	s.window = w.Fit()
	return nil
}

// attempt asks the model, and again at once with less history for as long as that may help.
func (s *step) attempt(ctx context.Context) error {
	s.attempts++
	for {
		reply, err := s.ask(ctx)
		fault, _ := errors.AsType[*upstream.Fault](err)
		switch {
		// A model that refuses twice in a row may object to something earlier than both prompts.
		case err == nil && reply.Finish == FinishFiltered && !reply.spoke && s.stuck && s.fallBack():
		case err == nil:
			s.keep(reply)
			return nil
		case fault != nil && s.adapt(fault):
			s.endpoint.Describe(s.endpoint.Log.Warn(), s.turn, fault).Msg("upstream request failed; trying with less history")
		default:
			return err
		}
		s.turn.Retry()
	}
}

// ask gets one whole reply, which takes several requests if the provider pauses it.
func (s *step) ask(ctx context.Context) (*Reply, error) {
	request := Request{System: s.system, Tools: s.tools}
	reply := &Reply{turn: s.turn}
	var files history.Attachments
	request.Messages, reply.prefix = s.conversation(&files)
	hold, err := files.Read(ctx, s.turn, history.Takes{Bytes: s.dialect.FileBytes()})
	if err != nil {
		return nil, err
	}
	defer hold.Release()
	attempt, began := s.attempts, time.Now()
	reply.slow = time.AfterFunc(slowAfter, func() { s.turn.Retrying(attempt, upstream.CodeSlow, began) })
	defer reply.slow.Stop()
	reader, asked := s.dialect.Reader(reply), len(request.Messages)
	for range maxPauses {
		reply.Finish, reply.Usage, reply.Counted = "", protocol.Usage{Model: s.endpoint.Model}, false
		s.turn.StartUsage(s.endpoint.Model, int64(s.overhead+s.window.Runs.Tokens()))
		send := func(ctx context.Context) (*http.Response, error) {
			defer hold.Release()
			return s.dialect.Send(files.Into(ctx), request)
		}
		err := s.endpoint.Stream(ctx, send, s.turn.Pace, reader.Read)
		// A refusal costs nothing. In each other case without a count, the runtime estimates.
		fault, _ := errors.AsType[*upstream.Fault](err)
		if reply.Counted || fault != nil && fault.Refused {
			s.turn.Usage(reply.Usage)
		}
		if fault != nil {
			fault.Suspect = fault.Suspect && !reply.spoke && !s.blamesSettings(fault)
			fault.Detail = upstream.WithoutQuotes(fault.Detail, texts(request.Messages))
			s.endpoint.Hide(fault, append(s.window.Runs.Notes(), s.turn.System))
		}
		if err != nil {
			return nil, err
		}
		if reply.private = reader.Private(); reply.Finish != FinishPaused || reply.private.Data == nil {
			return reply, reply.check()
		}
		request.Messages = append(request.Messages[:asked], Message{Private: reply.private.encoded()})
	}
	return nil, &upstream.Fault{Code: upstream.CodeIncomplete, Message: fmt.Sprintf("The model paused its answer %d times.", maxPauses)}
}

func texts(messages []Message) (all []string) {
	for _, m := range messages {
		all = append(all, m.Text)
		for _, file := range m.Files {
			all = append(all, file.Text)
		}
		for _, call := range m.Calls {
			all = append(all, string(call.Args), call.Result)
		}
	}
	return all
}

var toolIndex = regexp.MustCompile(`\btools[.\[](\d+)`)

// blamesSettings reports whether a fault is about another part of the request than its
// history. It adds the name of a tool that the provider gives only the number of.
func (s *step) blamesSettings(fault *upstream.Fault) bool {
	if found := toolIndex.FindStringSubmatch(fault.Param + " " + fault.Detail); found != nil {
		if i, err := strconv.Atoi(found[1]); err == nil && i < len(s.tools) {
			name := fmt.Sprintf(" That is the tool %q.", s.tools[i].Name)
			fault.Message, fault.Detail = fault.Message+name, fault.Detail+name
		}
		return true
	}
	inHistory := func(field string) bool { return strings.HasPrefix(fault.Param, field) }
	return fault.Param != "" && fault.Code != upstream.CodeTooLong && !slices.ContainsFunc([]string{"messages", "input", "prompt"}, inHistory)
}

// adapt changes the window after a fault that its content may have caused, and reports whether it did.
func (s *step) adapt(fault *upstream.Fault) bool {
	switch {
	case !fault.Suspect:
		return false
	// What may be an outage must last through all attempts, and through two runs unless it speaks of length.
	case fault.Retryable && (s.attempts < s.endpoint.Attempts || !s.stuck && fault.Code != upstream.CodeTooLong):
		return false
	case fault.Code == upstream.CodeTooLong:
		return s.shrink(fault.Status == http.StatusRequestEntityTooLarge)
	}
	return s.fallBack()
}

// shrink sends less history. Where bytes count, and not tokens, the files that the model has seen go first.
// If no less is possible, a new file is what is too long, so it starts again with fewer of those.
func (s *step) shrink(tooManyBytes bool) bool {
	if s.unshrunk == nil {
		s.unshrunk = new(s.window)
	}
	if lighter, ok := s.window.WithoutOldFiles(); ok && tooManyBytes {
		s.window = lighter
		return true
	}
	size := s.window.Runs.Tokens()
	s.window.Budget = size * 2 / 3
	if !s.window.Runs.HasFiles() { // The estimate of a file is too rough to learn a limit from.
		s.memory.Budget = s.window.Budget
	}
	if s.window = s.window.Fit(); s.window.Runs.Tokens() < size {
		return true
	}
	without := s.unshrunk.WithoutFiles()
	if without != nil {
		s.window, s.unshrunk = without[0], nil
	}
	return without != nil
}

// fallBack moves on to the next window that the provider may accept, and reports whether there is one.
func (s *step) fallBack() bool {
	if s.first == nil {
		// Signatures that are no longer honoured are left out from the first fallback on.
		messages, _ := s.conversation(new(history.Attachments))
		signed := slices.ContainsFunc(messages, func(m Message) bool { return m.Private != nil })
		s.first, s.fallbacks = new(s.window), s.window.Fallbacks(signed)
		if without := s.window.WithoutFiles(); without != nil {
			// Files are tried first, since that costs no history. The last try is for a refusal with both causes.
			both := without[len(without)-1].Fallbacks(signed)
			s.fallbacks = slices.Concat(without, s.fallbacks, both[max(len(both)-1, 0):])
		}
		s.memory.Epoch++
	}
	if len(s.fallbacks) == 0 {
		return false
	}
	s.window, s.fallbacks = s.fallbacks[0], s.fallbacks[1:]
	return true
}
