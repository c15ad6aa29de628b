// Package remote posts a conversation to an agent in another process, which runs tools of its
// own. It decides when a request may be posted again, whatever the format of its stream.
package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// fileBytes bounds the files of one request together: as much as any model API takes.
const fileBytes = 32 << 20

// Request is one attempt's body, and the reader of its reply.
type Request struct {
	Body any
	// Files holds the places of files in the body, which are filled in before it is sent.
	Files *history.Attachments
	// Runs is the conversation that it holds.
	Runs history.Runs
	// InputTokens goes into the estimate that is logged unless the reader gives a usage.
	InputTokens int64
	// Read takes each event. An error of its own ends the step.
	Read func(gjson.Result) (upstream.StreamState, error)
	// End, unless nil, is called when the stream is over, with nil if it ended well. Its error replaces that one.
	End func(err error) error
}

// Prepare makes a request, with the history that fit loads. It is called for each one, once
// the turn's history has all that the earlier ones logged. repeated is [runtime.Attempt.Repeated].
type Prepare func(fit *Fit, repeated bool) (Request, error)

// Step posts until a request has ended well. One that got no connection is always posted again, one that
// was too large at once with less history, and one that was cut or turned away only to a repeatable agent.
func Step(ctx context.Context, e *upstream.Endpoint, turn *runtime.Turn, prepare Prepare) error {
	fit := new(Fit)
	return e.Retry(ctx, turn, func() error {
		for {
			if again, err := try(ctx, e, turn, fit, prepare); !again {
				return err
			}
		}
	})
}

// try makes one request. If that is too large and a smaller one is possible, it lowers fit and says so.
func try(ctx context.Context, e *upstream.Endpoint, turn *runtime.Turn, fit *Fit, prepare Prepare) (again bool, _ error) {
	begun, err := turn.BeginAttempt(ctx, e.Repeatable)
	if err != nil {
		return false, err
	}
	request, err := prepare(fit, begun.Repeated)
	if err != nil {
		return false, err
	}
	hold, err := request.Files.Read(ctx, turn, history.Takes{Bytes: fileBytes, AnyType: true})
	if err != nil {
		return false, err
	}
	defer hold.Release()
	a := &attempt{endpoint: e, turn: turn, hold: hold, ticket: begun.Ticket, body: upstream.Marshal(request.Body), inputTokens: request.InputTokens, handle: request.Read}
	err = e.Stream(request.Files.Into(ctx), a.post, turn.Pace, a.read)
	if request.End != nil {
		err = request.End(err)
	}
	fault, ok := errors.AsType[*upstream.Fault](err)
	if !ok {
		return false, err
	}
	a.judge(fault)
	e.Hide(fault, append(request.Runs.Notes(), turn.System))
	if fault.Status == http.StatusRequestEntityTooLarge {
		again = fit.shrink(request.Runs, len(a.body))
	}
	if again {
		takeBack(turn, begun, request.Runs[0])
		e.Describe(e.Log.Warn(), turn, fault).Msg("upstream request failed; trying with less history")
	}
	return again, err
}

type attempt struct {
	endpoint *upstream.Endpoint
	turn     *runtime.Turn
	ticket   string
	// hold counts the files of the body until it has been sent.
	hold        *runtime.Hold
	body        json.RawMessage
	inputTokens int64
	handle      func(gjson.Result) (upstream.StreamState, error)
	// answered says that a reply began, streaming that it had an event, and rejected that handle failed.
	answered, streaming, rejected bool
}

func (a *attempt) post(ctx context.Context) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.endpoint.URL, bytes.NewReader(a.body))
	if err != nil {
		return nil, err
	}
	// On a kept connection to an agent that has gone, a request would fail as if it had been sent.
	req.Close = true
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "text/event-stream")
	req.Header.Set("Holdfast-User", url.PathEscape(a.turn.User))
	req.Header.Set("Holdfast-Ticket", a.ticket)
	if a.endpoint.Key != "" {
		req.Header.Set("Authorization", "Bearer "+a.endpoint.Key)
	}
	res, err := a.endpoint.Do(req)
	a.hold.Release()
	a.answered = err == nil
	return res, err
}

func (a *attempt) read(event gjson.Result) (upstream.StreamState, error) {
	if !a.streaming {
		a.streaming = true
		a.turn.StartUsage(cmp.Or(a.endpoint.Model, "unknown"), a.inputTokens)
	}
	state, err := a.handle(event)
	a.rejected = err != nil
	return state, err
}

// judge says in a fault whether to post again.
func (a *attempt) judge(fault *upstream.Fault) {
	for _, text := range []*string{&fault.Message, &fault.Detail, &fault.Reason} {
		*text = strings.ReplaceAll(*text, a.ticket, "[redacted]") // An error page may show the request's headers.
	}
	fault.Hint = a.hint(fault.Status)
	cut := fault.Code == upstream.CodeIncomplete && !a.rejected
	switch {
	case fault.Unsent:
		a.turn.Unsent()
		fault.Away = a.endpoint.Repeatable
	case a.endpoint.Repeatable && !a.rejected:
		// A proxy answers for an agent that is not there, or takes the connection and drops it.
		fault.Away = cut && !a.answered || fault.Status == http.StatusBadGateway || fault.Status == http.StatusServiceUnavailable
	default:
		fault.Retryable = false
		if cut {
			fault.Code = runtime.CodeInterrupted
		}
	}
}

// hint names the mistake in setting an agent up that most often lies behind a status.
func (a *attempt) hint(status int) string {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		if a.endpoint.Key == "" {
			return "No key was sent, and cookies never are. Set HOLDFAST_AGENT_KEY, and have the agent check it in place of its login."
		}
		return "Give the agent the same key, and have it check Authorization in place of its login."
	case http.StatusRequestEntityTooLarge:
		return "Each request holds the conversation. Raise the body limit of the agent and its proxy, or lower --context-tokens."
	case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusInternalServerError:
		return "If each request fails, check the kind: --agent ai-sdk is for an AI SDK route, and --agent agui for AG-UI."
	}
	return ""
}
