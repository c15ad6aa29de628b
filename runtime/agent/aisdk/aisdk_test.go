package aisdk_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/aisdk"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// Real routes are tested in clientjs/test/route.test.js and cmd/e2e. These give what those cannot be made to.

// reply answers one request. nil refuses the connection.
type reply http.HandlerFunc

func stream(chunks ...string) reply {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, chunk := range chunks {
			_, _ = io.WriteString(w, "data: "+chunk+"\n\n")
		}
	}
}

func page(status int, body string) reply {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/login")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, strings.ReplaceAll(body, "TICKET", r.Header.Get("Holdfast-Ticket")))
	}
}

const (
	step     = `{"type":"start-step"}`
	call     = `{"type":"tool-input-available","toolCallId":"c","toolName":"pay","input":{}}`
	askFirst = `{"type":"tool-approval-request","toolCallId":"c","approvalId":"a","signature":"signed"}`
	done     = "[DONE]"
)

func say(text string) string { return fmt.Sprintf(`{"type":"text-delta","id":"t","delta":%q}`, text) }

// route gives its replies in turn, and then the last one again.
type route struct {
	runtimetest.Session
	replies []reply
	agent   runtime.Agent
	store   runtime.Store

	mu      sync.Mutex
	tries   int
	bodies  []gjson.Result
	headers http.Header
	log     strings.Builder
}

func (r *route) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *route) RoundTrip(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	answer := r.replies[min(r.tries, len(r.replies)-1)]
	r.tries++
	if answer == nil {
		return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	}
	body, _ := io.ReadAll(req.Body)
	r.bodies, r.headers = append(r.bodies, gjson.ParseBytes(body)), req.Header
	recorder := httptest.NewRecorder()
	answer(recorder, req)
	return recorder.Result(), nil
}

// try runs test on a fake clock.
func try(t *testing.T, cfg agent.Config, replies []reply, test func(*testing.T, *route)) {
	synctest.Test(t, func(t *testing.T) {
		r := &route{replies: replies}
		cfg.URL, cfg.Key, cfg.Transport, cfg.Log = "http://route.test/api/chat", "the-key", r, zerolog.New(r)
		var err error
		r.agent, err = aisdk.New(cfg)
		require.NoError(t, err)
		r.start(t, nil)
		test(t, r)
	})
}

// start starts a runtime on a new store, which holds the export if there is one.
func (r *route) start(t *testing.T, export io.Reader) {
	store, err := embedded.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	if export != nil {
		_, err = runtime.Import(t.Context(), store, export)
		require.NoError(t, err)
	}
	r.store, r.Session = store, runtimetest.Open(t, runtimetest.Start(t, runtime.Config{Agent: r.agent, Store: store}), "s")
}

func (r *route) end(runID string) (ending protocol.Event, events []protocol.Event) {
	events = r.Until(runtimetest.Ended(runID))
	synctest.Wait() // for the log
	return events[len(events)-1], events
}

func (r *route) ask(text string) (protocol.Event, []protocol.Event) {
	r.Prompt(text, text)
	return r.end(text)
}

func (r *route) approve() {
	events := r.Until(runtimetest.Is(protocol.ApprovalRequested))
	r.Do(protocol.Frame{Type: protocol.Approve, ApprovalID: events[len(events)-1].Data.ApprovalID, Approved: new(true)})
}

var repeatable = agent.Config{Repeatable: true}

func TestTheContextGoesIntoTheBodyButNeverInPlaceOfOurs(t *testing.T) {
	try(t, agent.Config{Params: []byte(`{"plan":"free"}`)}, []reply{stream(say("hi"), done)}, func(t *testing.T, r *route) {
		context := `{"id":"x","messages":[],"trigger":"x","messageId":"x","holdfast":{},"plan":"gold","page":{"n":12345678901234567890}}`
		r.Do(protocol.Frame{Type: protocol.Prompt, RunID: "r", Text: "hello", Context: []byte(context)})
		r.end("r")
		id := r.bodies[0].Get("id").Str
		require.Len(t, id, 36)
		about := r.bodies[0].Get("holdfast")
		require.Equal(t, `["tester","r",{}]`, about.Get("[user,runId,claims]").Raw)
		require.Equal(t, `{"holdfast":`+about.Raw+`,"id":"`+id+`","messages":[{"id":"m1","role":"user","parts":[{"text":"hello","type":"text"}]}],`+
			`"page":{"n":12345678901234567890},"plan":"free","trigger":"submit-message"}`, r.bodies[0].Raw)
		require.Equal(t, []string{"Bearer the-key", "tester"}, []string{r.headers.Get("Authorization"), r.headers.Get("Holdfast-User")})

		r.Do(protocol.Frame{Type: protocol.Prompt, RunID: "list", Text: "again", Context: []byte(`[1]`)})
		r.end("list")
		require.Equal(t, `["holdfast","id","messages","plan","trigger"]`, r.bodies[1].Get("@keys").Raw)
		require.Equal(t, id, r.bodies[1].Get("id").Str)
	})
}

func TestTheOperatorIsToldWhatCameInPlaceOfAStream(t *testing.T) {
	for words, answer := range map[string]reply{
		"with HTML":                  page(200, "\uFEFF\n<!doctype html>"),
		"with JSON":                  page(200, `[{"text":"hi"}]`),
		"with plain text":            page(200, "Hello there"),
		"Redirects are not followed": page(307, ""),
		"not those of a UI message":  stream(`{"choices":[]}`, done),
		"no such [redacted]":         page(400, "no such TICKET"),
	} {
		try(t, repeatable, []reply{answer}, func(t *testing.T, r *route) {
			ending, _ := r.ask("r")
			require.Equal(t, "upstream_error", ending.Data.Code, words)
			require.Equal(t, 1, r.tries, words)
			require.Contains(t, r.log.String(), words)
			require.NotContains(t, r.log.String()+ending.Data.Message, r.headers.Get("Holdfast-Ticket"))
		})
	}
}

func TestARequestIsPostedAgainOnlyWhereThatIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		answer      reply
		once, again string
		// posts is how often a repeatable agent gets it.
		posts int
	}{
		"a cut":             {stream(step, say("half")), "interrupted", "upstream_incomplete", 4},
		"a failure":         {page(500, ""), "upstream_error", "upstream_error", 4},
		"a rate limit":      {page(429, ""), "upstream_rate_limited", "upstream_rate_limited", 4},
		"the route's error": {stream(`{"type":"error","errorText":"no"}`, done), "upstream_error", "upstream_error", 1},
	} {
		try(t, agent.Config{}, []reply{c.answer}, func(t *testing.T, r *route) {
			ending, _ := r.ask("r")
			require.Equal(t, []any{c.once, 1}, []any{ending.Data.Code, r.tries}, name)
		})
		try(t, repeatable, []reply{c.answer}, func(t *testing.T, r *route) {
			ending, _ := r.ask("r")
			require.Equal(t, []any{c.again, c.posts}, []any{ending.Data.Code, r.tries}, name)
		})
	}
}

func TestAnAgentThatIsNotThereIsWaitedForTwoMinutes(t *testing.T) {
	for _, away := range []reply{nil, page(502, ""), page(503, "")} {
		try(t, repeatable, []reply{away}, func(t *testing.T, r *route) {
			r.Prompt("r", "go")
			time.Sleep(2 * time.Minute)
			ending, events := r.end("r")
			require.Equal(t, protocol.RunFailed, ending.Type)
			require.InDelta(t, 123_000, ending.Time-events[0].Time, 3000)
			require.Len(t, runtimetest.All(events, protocol.RunRetrying), r.tries-1)
			require.Empty(t, runtimetest.All(events, protocol.RunUsage))
		})
	}
}

func TestAYesIsPostedAgainOnlyIfItGotNoConnection(t *testing.T) {
	replies := []reply{stream(step, call, askFirst, done), nil, nil, nil, nil, nil, nil, stream(), stream(step, say("ok"), done)}
	try(t, repeatable, replies, func(t *testing.T, r *route) {
		r.Prompt("r", "pay")
		r.approve()
		ending, events := r.end("r")
		require.Equal(t, protocol.RunCompleted, ending.Type)
		require.Len(t, r.bodies, 3)
		require.Less(t, ending.Time-events[0].Time, int64(27_000), "the wait for the agent must not lengthen the pause after the cut")
		require.JSONEq(t, `{"type":"tool-pay","toolCallId":"c","input":{},"state":"approval-responded","approval":{"id":"a","approved":true,"signature":"signed"}}`,
			r.bodies[1].Get("messages.1.parts.1").Raw)
		require.Equal(t, "output-error", r.bodies[2].Get("messages.1.parts.1.state").Str)
	})
}

func TestAYesThatGotNoResultIsNotPostedWithTheNextOne(t *testing.T) {
	second := func(chunk string) string { return strings.ReplaceAll(chunk, `"c"`, `"d"`) }
	replies := []reply{stream(step, call, askFirst, done), stream(step, second(call), second(askFirst), done), stream(done)}
	try(t, repeatable, replies, func(t *testing.T, r *route) {
		r.Prompt("r", "pay")
		r.approve()
		events := r.Until(func(e protocol.Event) bool { return e.Type == protocol.ApprovalRequested && e.Seq > 6 })
		r.Do(protocol.Frame{Type: protocol.Approve, ApprovalID: events[len(events)-1].Data.ApprovalID, Approved: new(true)})
		r.end("r")
		require.Equal(t, `["output-error","approval-responded"]`, r.bodies[2].Get("messages.1.parts.#.state").Raw)
	})
}

func TestACutAnswerIsTakenBackAndFinishedStepsStay(t *testing.T) {
	first := stream(step, say("first"), call, `{"type":"tool-output-available","toolCallId":"c","output":1}`,
		step, say("whole"), `{"type":"text-end","id":"t"}`, `{"type":"source-url","sourceId":"s","url":"u"}`, `{"type":"finish-step"}`)
	try(t, repeatable, []reply{first, stream(step, say("again"), `{"type":"finish","finishReason":"content-filter"}`)}, func(t *testing.T, r *route) {
		ending, _ := r.ask("r")
		require.Equal(t, "content_filter", ending.Data.FinishReason)
		require.JSONEq(t, `[{"type":"step-start"},{"type":"text","text":"first","state":"done"},
			{"type":"tool-pay","toolCallId":"c","input":{},"state":"output-available","output":1}]`, r.bodies[1].Get("messages.1.parts").Raw)
		require.Equal(t, r.bodies[1].Get("messages.1.id").Str, r.bodies[1].Get("messageId").Str)
	})
}

func TestAStepThatTheRouteResetsLeavesNoText(t *testing.T) {
	const reset = `{"type":"reset-step"}`
	answer := stream(step, say("kept"), step, say("gone"), reset, say("gone"), call, say("gone"), reset, say("final"), done)
	try(t, agent.Config{}, []reply{answer}, func(t *testing.T, r *route) {
		r.ask("one")
		r.ask("two")
		require.Equal(t, `["kept","final"]`, r.bodies[1].Get("messages.1.parts.#.text").Raw)
		require.Equal(t, `["done","output-error","done"]`, r.bodies[1].Get("messages.1.parts.#.state").Raw)
	})
}

func TestAnImportedSessionGivesTheRouteTheSameRequest(t *testing.T) {
	const signed = `"providerMetadata":{"p":{"signature":"s"}}}`
	answer := stream(`{"type":"start","messageId":"own","messageMetadata":{"a":1}}`, step, `{"type":"reasoning-start","id":"r",`+signed,
		say("hi"), `{"type":"source-url","sourceId":"s","url":"u"}`, call, `{"type":"tool-output-available","toolCallId":"c","output":1,`+signed,
		`{"type":"data-x","id":"1","data":1}`, done)
	try(t, agent.Config{}, []reply{answer}, func(t *testing.T, r *route) {
		r.ask("one")
		var export bytes.Buffer
		_, err := runtime.Export(t.Context(), r.store, &export, runtime.Key{})
		require.NoError(t, err)
		r.ask("two")
		r.start(t, &export)
		r.ask("two")
		require.Equal(t, r.bodies[1].Raw, r.bodies[2].Raw)
		require.Equal(t, []any{2, "own"}, []any{strings.Count(r.bodies[2].Raw, "signature"), r.bodies[2].Get("messages.1.id").Str})
	})
}

func TestARoutesFileIsStoredAndGoesBackWithItsSignature(t *testing.T) {
	const part = `{"type":"file","url":"data:image/png;base64,AP8+Pw==","mediaType":"image/png","providerMetadata":{"google":{"signature":"s"}}}`
	try(t, repeatable, []reply{stream(part, done), stream(done)}, func(t *testing.T, r *route) {
		_, events := r.ask("r")
		logged := string(protocol.AppendJSON(nil, events))
		require.Regexp(t, `"fileId":"\w+","mediaType":"image/png","bytes":4`, logged)
		require.NotRegexp(t, "AP8|signature", logged)
		r.ask("again")
		require.JSONEq(t, part, r.bodies[1].Get(`messages.1.parts.#(type=="file")`).Raw)
	})
}

func TestWhatIsHeldOfAReplyIsBounded(t *testing.T) {
	unfinished := `{"type":"tool-input-start","title":"` + strings.Repeat("x", 1<<20) + `"}`
	try(t, repeatable, []reply{stream(slices.Repeat([]string{unfinished}, 17)...)}, func(t *testing.T, r *route) {
		ending, _ := r.ask("r")
		require.Contains(t, ending.Data.Message, "more than 16 MiB")
		require.Equal(t, 1, r.tries)
	})
}

func TestAnAbortCancelsTheRun(t *testing.T) {
	try(t, repeatable, []reply{stream(step, say("half"), `{"type":"abort"}`, done)}, func(t *testing.T, r *route) {
		ending, _ := r.ask("r")
		require.Equal(t, protocol.RunCancelled, ending.Type)
	})
}

func TestAMessageThatIsCutToFitLosesItsSignedReasoning(t *testing.T) {
	long := strings.Repeat("é", 20_000)
	think := `{"type":"reasoning-delta","id":"r","delta":"` + long + `","providerMetadata":{"p":{"signature":"s"}}}`
	try(t, agent.Config{ContextTokens: 2000}, []reply{stream(step, think, say(long+"END"), done)}, func(t *testing.T, r *route) {
		r.ask("one")
		r.ask("two")
		require.Equal(t, `["step-start","text"]`, r.bodies[1].Get("messages.1.parts.#.type").Raw)
		require.Regexp(t, `^é+\n\[A part was cut.*\né+END$`, r.bodies[1].Get("messages.1.parts.1.text").Str)
	})
}
