package agent_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/rs/zerolog"
	"github.com/tidwall/gjson"
	"go.uber.org/goleak"
)

const testKey = "sk-test-0123456789"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// exchange is one request to the mock, and the way to answer it.
type exchange struct {
	http.ResponseWriter
	request *http.Request
	body    gjson.Result
	// n counts the mock's requests from 0.
	n int
}

func (x exchange) write(text string) {
	x.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(x, text)
	_ = http.NewResponseController(x.ResponseWriter).Flush()
}

func (x exchange) send(events ...string) {
	x.write("")
	for _, event := range events {
		if kind := gjson.Get(event, "type").Str; kind != "" {
			x.write("event: " + kind + "\n")
		}
		x.write("data: " + event + "\n\n")
	}
}

func (x exchange) refuse(status int, body string) {
	x.WriteHeader(status)
	_, _ = io.WriteString(x, body)
}

func (x exchange) hang() { <-x.request.Context().Done() }

// turns gives a request's conversation, in any API.
func turns(request gjson.Result) []gjson.Result {
	return append(request.Get("messages").Array(), request.Get("input").Array()...)
}

// last gives the JSON of the request's last message.
func (x exchange) last() string {
	all := turns(x.body)
	return all[len(all)-1].Raw
}

// afterTool reports whether the request ends with a tool's result.
func (x exchange) afterTool() bool {
	return strings.Contains(x.last(), `"tool`) || strings.Contains(x.last(), "function_call_output")
}

// world is a runtime whose agent calls a strict mock.
type world struct {
	t      testing.TB
	cfg    runtime.Config
	disk   *vfs.MemFS
	rt     *runtime.Runtime
	close  func()
	active atomic.Int64

	mu       sync.Mutex
	requests []gjson.Result
	// ran holds the arguments of each tool that ran.
	ran []string
	log strings.Builder
	// logBlocked keeps the log from taking lines while it is held.
	logBlocked sync.Mutex
}

// Write takes the agent's log.
func (w *world) Write(line []byte) (int, error) {
	w.logBlocked.Lock()
	defer w.logBlocked.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *world) logged() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

// awaitLog waits for text in the log, which the agent does not wait for.
func (w *world) awaitLog(text string) {
	w.t.Helper()
	eventually(w.t, "the log to say "+text, func() bool { return strings.Contains(w.logged(), text) })
}

// count gives the number of requests so far.
func (w *world) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.requests)
}

func start(t testing.TB, a api, cfg agent.Config, answer func(exchange)) *world {
	return startOn(t, func(server *httptest.Server) http.RoundTripper {
		server.Start()
		return server.Client().Transport
	}, a, cfg, answer)
}

// startOn is like start, and has serve start the mock and give the agent's transport.
func startOn(t testing.TB, serve func(*httptest.Server) http.RoundTripper, a api, cfg agent.Config, answer func(exchange)) *world {
	w := &world{t: t, disk: vfs.NewCrashableMem()}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		w.active.Add(1)
		defer w.active.Add(-1)
		raw, err := io.ReadAll(r.Body)
		if err != nil {
			return // Cancelled on its way.
		}
		body := gjson.ParseBytes(raw)
		w.mu.Lock()
		x := exchange{out, r, body, len(w.requests)}
		w.requests = append(w.requests, body)
		w.mu.Unlock()
		if err := a.strict(body); err != nil || r.URL.Path != a.path || !gjson.ValidBytes(raw) {
			t.Errorf("refused a request to %s: %v\n%.3000s", r.URL.Path, err, raw)
			x.refuse(http.StatusBadRequest, "")
			return
		}
		answer(x)
	}))
	cfg.Transport = serve(server)
	t.Cleanup(server.Close)
	cfg.URL = strings.Replace(cmp.Or(cfg.URL, "MOCK/v1"), "MOCK", server.URL, 1)
	cfg.Key, cfg.Model, cfg.RetryDelay = testKey, "m", time.Millisecond
	cfg.Log = zerolog.New(w)
	var err error
	if w.cfg.Agent, err = a.new(cfg); err != nil {
		t.Fatal(err)
	}
	w.cfg.Tools = []runtime.Tool{{Name: "echo", Run: w.echo}, {Name: "guarded", NeedsApproval: true, Run: w.echo}}
	w.boot()
	t.Cleanup(func() { w.close() })
	return w
}

// echo gives its arguments, or as many bytes as "size" says. With "block" it waits for a cancel.
func (w *world) echo(ctx context.Context, call runtime.Invocation) (any, error) {
	w.mu.Lock()
	w.ran = append(w.ran, string(call.Args))
	w.mu.Unlock()
	if gjson.GetBytes(call.Args, "block").Bool() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if size := gjson.GetBytes(call.Args, "size").Int(); size > 0 {
		return strings.Repeat("x", int(size)), nil
	}
	return call.Args, nil
}

func (w *world) boot() {
	store, err := embedded.Open("store", embedded.Options{FS: w.disk})
	if err != nil {
		w.t.Fatal(err)
	}
	w.cfg.Store = store
	if w.rt, err = runtime.Start(w.cfg); err != nil {
		w.t.Fatal(err)
	}
	w.close = func() {
		w.rt.Close()
		_ = store.Close()
	}
}

// crash cuts the power, calls between, and starts again from what was synced.
func (w *world) crash(between func()) {
	w.disk = w.disk.CrashClone(vfs.CrashCloneCfg{})
	w.close()
	between()
	w.boot()
}

func (w *world) seen() (requests []gjson.Result, ran []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.requests), slices.Clone(w.ran)
}

func (w *world) request(i int) gjson.Result {
	w.t.Helper()
	requests, _ := w.seen()
	if i < 0 {
		i += len(requests)
	}
	if i < 0 || i >= len(requests) {
		w.t.Fatalf("the mock has had only %d requests", len(requests))
	}
	return requests[i]
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(3 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

type session struct {
	*world
	key  runtime.Key
	runs int
}

func (w *world) session(id string) *session {
	return &session{world: w, key: runtime.Key{Space: "space", ID: id}}
}

func (s *session) do(frame protocol.Frame) {
	s.t.Helper()
	if answer := s.rt.Do(s.t.Context(), runtime.Command{Session: s.key, User: "auth0|é", Body: frame.Command()}); answer.Error != nil {
		s.t.Fatalf("%s: %v", frame.Type, answer.Error)
	}
}

func (s *session) prompt(text string) {
	s.t.Helper()
	s.runs++
	s.do(protocol.Frame{Type: protocol.Prompt, Text: text, RunID: fmt.Sprint("r", s.runs)})
}

func (s *session) cancel() run {
	s.t.Helper()
	s.do(protocol.Frame{Type: protocol.Cancel})
	return s.await()
}

func (s *session) ask(text string) run {
	s.t.Helper()
	s.prompt(text)
	return s.await()
}

// latest gives the events of the session's latest run, and checks them.
func (s *session) latest() run {
	s.t.Helper()
	var events run
	for before := int64(math.MaxInt64); len(events) == 0 || events[0].Type != protocol.RunStarted; before = events[0].Seq {
		answer := s.rt.History(s.t.Context(), s.key, protocol.HistoryQuery{Before: &before, Limit: 1})
		if len(answer.Events) == 0 {
			s.t.Fatalf("no history: %v", answer.Error)
		}
		page := make(run, len(answer.Events))
		for i, raw := range answer.Events {
			page[i], _ = protocol.DecodeEvent(raw)
		}
		events = append(page, events...)
	}
	if err := (&logcheck.Log{Window: true}).Add(events...); err != nil {
		s.t.Fatal(err)
	}
	return events
}

// until waits for n events of a type in the latest run.
func (s *session) until(n int, eventType string) (events run) {
	s.t.Helper()
	eventually(s.t, eventType, func() bool {
		events = s.latest()
		return len(events.of(eventType)) >= n || events.ending() != ""
	})
	if len(events.of(eventType)) < n {
		s.t.Fatalf("the run ended without %s: %s", eventType, events)
	}
	return events
}

func (s *session) await() (events run) {
	s.t.Helper()
	eventually(s.t, "the run's end", func() bool {
		events = s.latest()
		return events.ending() != ""
	})
	return events
}

// answer waits for the run's nth approval, from 1, and answers it.
func (s *session) answer(n int, frame protocol.Frame) protocol.Data {
	s.t.Helper()
	asked := s.until(n, protocol.ApprovalRequested).of(protocol.ApprovalRequested)[n-1]
	frame.Type, frame.ApprovalID = protocol.Approve, asked.ApprovalID
	s.do(frame)
	return asked
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %.2000v\nwant %.2000v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t testing.TB, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("%q is not in %.2000q", want, text)
	}
}
