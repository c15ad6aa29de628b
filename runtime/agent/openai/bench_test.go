package openai_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/openai"
	"github.com/holdfast-gateway/holdfast/runtime/agent/openai/openaitest"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// pacedReply gives the body with which the paced server answers a prompt.
func pacedReply(prompt string) string {
	out := httptest.NewRecorder()
	openaitest.Paced(out, &http.Request{Body: io.NopCloser(strings.NewReader(`{"messages":[{"content":"` + prompt + `"}]}`))})
	return out.Body.String()
}

// canned makes an agent that gets the same reply to each request, without a socket.
func canned(t testing.TB, reply string, contextTokens int, sent func(*http.Request)) runtime.Agent {
	a, err := openai.New(agent.Config{
		URL: "http://127.0.0.1/v1", Model: "paced", ContextTokens: contextTokens,
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			sent(r)
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(reply))}, nil
		}),
	})
	if err != nil {
		t.Fatal(err)
	}
	return a
}

// asker gives a function that runs one prompt to its end.
func asker(b *testing.B, a runtime.Agent) func(text string) {
	ended := make(chan string, 1)
	rt := runtimetest.Start(b, runtime.Config{Agent: a, Observer: runtime.Observer{RunEnded: func(outcome string) { ended <- outcome }}})
	session, runs := runtimetest.Open(b, rt, "a"), 0
	return func(text string) {
		runs++
		session.Prompt(fmt.Sprint("r", runs), text)
		if outcome := <-ended; outcome != protocol.Completed {
			b.Fatalf("the run %s", outcome)
		}
	}
}

// BenchmarkRequest times a step up to its request, in sessions of like runs that both overflow the context.
func BenchmarkRequest(b *testing.B) {
	const eventsPerRun = 100
	for _, events := range []int{10_000, 1_000_000} {
		b.Run(fmt.Sprint("events=", events), func(b *testing.B) {
			var began time.Time
			var took time.Duration
			var size int64
			model := canned(b, pacedReply("hi"), 8000, func(r *http.Request) { took, size = took+time.Since(began), r.ContentLength })
			ask := asker(b, runtime.AgentFunc(func(ctx context.Context, turn *runtime.Turn) error {
				if began = time.Now(); turn.Prompt == "measure" {
					if err := model.Step(ctx, turn); err != nil {
						return err
					}
				}
				// Deltas of two kinds in turn cannot be merged. The measured runs get them too, so the history keeps its shape.
				for range (eventsPerRun - 4) / 2 {
					turn.Reasoning("thinking ")
					turn.Text("a few more words ")
				}
				return nil
			}))
			for range events / eventsPerRun {
				ask("fill")
			}
			for b.Loop() {
				ask("measure")
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took.Seconds()*1000/float64(b.N), "ms/request")
			b.ReportMetric(float64(size), "B/request")
		})
	}
}

// BenchmarkToken times a token from the bytes of its chunk to the log. Divide allocs/op by 10,000.
func BenchmarkToken(b *testing.B) {
	const tokens = 10_000
	ask := asker(b, canned(b, pacedReply(fmt.Sprintf("/stream %d 0", tokens)), 10, func(*http.Request) {}))
	b.ReportAllocs()
	for b.Loop() {
		ask("go")
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/tokens, "ns/token")
}

func TestPacedServerNumbersItsTokens(t *testing.T) {
	rt := runtimetest.Start(t, runtime.Config{Agent: canned(t, pacedReply("/stream 20 2000"), 0, func(*http.Request) {})})
	session := runtimetest.Open(t, rt, "a")
	session.Prompt("r", "go")
	tokens := strings.Fields(runtimetest.Text(session.Until(runtimetest.Is(protocol.RunCompleted))))
	var first, last int64
	if _, err := fmt.Sscanf(tokens[0]+" "+tokens[len(tokens)-1], "0@%d 19@%d", &first, &last); err != nil || len(tokens) != 20 || last-first < 9499 || last-first > 9501 {
		t.Errorf("want 20 tokens, due 500 µs apart: %q (%v)", tokens, err)
	}
}
