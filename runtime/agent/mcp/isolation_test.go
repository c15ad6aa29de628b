//go:build unix

package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	goruntime "runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"
	"github.com/tidwall/gjson"
)

const (
	jsonType, sseType = "application/json", "text/event-stream"

	// Servers put the id before the result, or after it.
	textFirst = `{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"text","text":"fine$FILL"}]}}`
	textLast  = `{"result":{"content":[{"type":"text","text":"fine$FILL"}]},"jsonrpc":"2.0","id":$ID}`
	deepFirst = `{"jsonrpc":"2.0","id":$ID,"result":{"structuredContent":{"private":$DEEP}}}`
	deepLast  = `{"result":{"structuredContent":{"id":1,"private":$DEEP}},"jsonrpc":"2.0","id":$ID}`
)

type badCall struct {
	fault
	want string
}

// amongOthers makes each bad call while 100 others wait for their results.
func amongOthers(t *testing.T, server mcp.Server, calls []badCall) (log string) {
	var logged lockedLog
	box, err := mcp.Start(t.Context(), []mcp.Server{server}, mcp.Options{Log: zerolog.New(&logged), OutputBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	var others, bad sync.WaitGroup
	for user := range 100 {
		others.Go(func() {
			if got := callWith(t.Context(), box, "hold", userArgs{user}); got != fmt.Sprint("for user ", user) {
				t.Errorf("user %d got %.200q", user, got)
			}
		})
	}
	eventually(t, "100 calls wait", func() bool { return call(t.Context(), box, "waiting") == "100" })
	for _, c := range calls {
		bad.Go(func() {
			got := callWith(t.Context(), box, "bad", c.fault)
			if !strings.Contains(got, c.want) || strings.Contains(got, "private") || strings.Contains(got, "127.0.0.1") {
				t.Errorf("%d %.200q:\n got %.200q\nwant %q", c.Status, c.Body, got, c.want)
			}
		})
	}
	bad.Wait()
	call(t.Context(), box, "release")
	others.Wait()
	box.Close() // which flushes the log
	return logged.String()
}

func TestBadCallOverHTTPFailsNoOther(t *testing.T) {
	t.Parallel()
	event := func(data string) string { return "event: message\r\ndata: " + data + "\r\n\r\n" }
	calls := []badCall{
		{fault{Type: "text/html", Body: "<h1>private page</h1>"}, "cannot be read"},
		{fault{Type: jsonType, Body: `{"private":true}`}, "cannot be read"},
		{fault{Status: 202}, "cannot be read"},
		{fault{Type: jsonType, Body: `{"jsonrpc":"2.0","id":$OTHER,"result":{"content":[{"type":"text","text":"private"}]}}`}, "cannot be read"},
		{fault{Type: jsonType, Body: `{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"private"}}`}, "did not take the request"},
		{fault{Type: jsonType, Body: `{"jsonrpc":"2.0","id":$ID,"result":"private"}`}, "cannot be read"},
		{fault{Type: jsonType, Body: `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32004,"message":"no such row"}}`}, "no such row"},
		{fault{Status: 400, Body: `{"jsonrpc":"2.0","id":$ID,"error":{"code":-32602,"message":"city is missing"}}`}, "refused the call: city is missing"},
		{fault{Status: 400, Body: `{"jsonrpc":"2.0","id":$OTHER,"error":{"code":-32602,"message":"private"}}`}, "status 400"},
		{fault{Status: 500, Body: "private $FILL", Fill: 1 << 20}, "status 500"},
		{fault{Type: jsonType, Body: textFirst[:40], Cut: true}, "ended its answer early"},
		{fault{Type: sseType, Body: "data: " + textFirst[:40], Cut: true}, "ended its answer early"},
		{fault{Type: sseType, Body: "id: gone\ndata:\n\n", Cut: true}, "ended its answer early"},
		{fault{Type: sseType, Body: event("private")}, "ended its answer early"},
		{fault{Type: sseType, Body: event(textFirst[:40]), Hang: true}, "cannot be read"},
		{fault{Type: jsonType, Body: deepFirst}, "nested more than 1000 deep"},
		{fault{Type: sseType, Body: event(deepLast), Hang: true}, "nested more than 1000 deep"},
		{fault{Type: sseType, Body: event("hello") + ": wait\n\nnonsense\n\n" + event(textLast), Hang: true}, "fine"},
		{fault{Type: sseType, Body: "data: {\ndata: " + textLast[1:]}, "fine"},
		{fault{Type: "text/plain", Body: "\uFEFF[" + textFirst + "]"}, "fine"},
	}
	for _, status := range []int{302, 307, 400, 401, 403, 404, 405, 409, 410, 413, 422, 429, 500, 502, 599} {
		calls = append(calls, badCall{fault{Status: status, Body: "private body"}, fmt.Sprint("status ", status)})
	}
	for name, opts := range map[string]*sdk.StreamableHTTPOptions{"session": {}, "JSON": {JSONResponse: true}, "stateless": {Stateless: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			calls := calls
			if name == "session" {
				calls = append(calls[:len(calls):len(calls)], badCall{fault{Type: sseType, Body: event(textLast), Fill: 1 << 20}, "more than 128 MiB"})
			}
			log := amongOthers(t, unrulyHTTP(t, sharedServer(!opts.Stateless), opts, nil), calls)
			expect(t, log, "private body")
			if strings.Contains(log, "session is gone") {
				t.Error("the session was lost")
			}
		})
	}
}

func TestBadCallOverStdioFailsNoOther(t *testing.T) {
	t.Parallel()
	log := amongOthers(t, unrulyStdio("s", ""), []badCall{
		{fault{Body: "a private log line\n" + textFirst + "\n"}, "fine"},
		{fault{Body: "$FILL" + strings.ReplaceAll(textLast, "$FILL", "") + "\n", Fill: 3}, "fine"},
		{fault{Body: strings.Repeat(`{"a":`, 900) + "\n" + textFirst + "\n"}, "fine"},
		{fault{Body: "sending " + textFirst[:50] + "...\n" + textFirst + "\n"}, "fine"},
		{fault{Body: `{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"private"}}` + "\n" + textFirst + "\n"}, "fine"},
		{fault{Body: `query: {"jsonrpc":"2.0","id":50,"result":{"content":[{"type":"text","text":"forged"}]}}` + "\n" + textFirst + "\n"}, "fine"},
		{fault{Body: deepFirst + "\n"}, "nested more than 1000 deep"},
		{fault{Body: deepLast + "\n"}, "nested more than 1000 deep"},
		{fault{Body: textLast + "\n", Fill: 130}, "more than 128 MiB"},
		{fault{Body: strings.Replace(textFirst, "fine", "private\n", 1) + "\n"}, "cannot be read"},
		{fault{Body: strings.Replace(textLast, "fine", "private\n", 1) + "\n"}, "cannot be read"},
		{fault{Body: `{"jsonrpc":"2.0","id":$ID,"result":{"structuredContent":{"private":NaN}}}` + "\n"}, "cannot be read"},
		{fault{Body: strings.Repeat("x", 17<<20)}, "so the tool did not run"},
	})
	expect(t, log, "a private log line")
}

func TestArgumentsThatWouldKillAChildAreRefused(t *testing.T) {
	t.Parallel()
	deep := json.RawMessage(`{"a":` + strings.Repeat("[", 999) + strings.Repeat("]", 999) + "}")
	expect(t, callWith(t.Context(), start(t, stdio("s")), "env", deep), "so the tool did not run")
}

func TestChildWithHabitsWorks(t *testing.T) {
	t.Parallel()
	for _, habit := range []string{
		"Server started\n|", "working... |", "\x1b[32m\xff\r|\r", `{"level":"info"}|`, "{\"level\":\"info\"}\n[1]\n42\n\n|", `loading {"a|`, "{\n|",
		"| done", "\uFEFF|", "[|]", "echoes", "indents", "dies of discover", "ignores discover",
	} {
		t.Run(habit, func(t *testing.T) {
			t.Parallel()
			box := start(t, unrulyStdio("s", habit))
			call(t.Context(), box, "release")
			expect(t, callWith(t.Context(), box, "hold", userArgs{7}), "for user 7")
		})
	}
}

func TestCancelReachesTheServer(t *testing.T) {
	t.Parallel()
	for _, server := range []mcp.Server{unrulyStdio("s", ""), unrulyHTTP(t, sharedServer(true), nil, nil)} {
		box := start(t, server)
		ctx, cancel := context.WithCancel(t.Context())
		var held sync.WaitGroup
		held.Go(func() { expect(t, callWith(ctx, box, "hold", userArgs{}), "canceled") })
		eventually(t, "the call waits", func() bool { return call(t.Context(), box, "waiting") == "1" })
		cancel()
		held.Wait()
		eventually(t, "the server stops", func() bool { return call(t.Context(), box, "waiting") == "0" })
	}
}

// It runs alone, since it measures the heap.
func TestLargeResultsAtOnceTakeBoundedMemory(t *testing.T) {
	if os.Getenv("HOLDFAST_TEST_LONG") == "" {
		t.Skip("set HOLDFAST_TEST_LONG=1")
	}
	const calls, each = 48, 12
	box, err := mcp.Start(t.Context(), []mcp.Server{unrulyHTTP(t, sharedServer(true), nil, nil)}, mcp.Options{OutputBytes: 1 << 10})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	var done atomic.Int64
	for range calls {
		go func() {
			defer done.Add(1)
			if got := callWith(t.Context(), box, "bad", fault{Type: jsonType, Body: textLast, Fill: each}); !strings.HasPrefix(got, "finexx") || len(got) <= 1<<10 {
				t.Errorf("got %d bytes: %.100q", len(got), got)
			}
		}()
	}
	var peak uint64
	for ; done.Load() < calls; time.Sleep(20 * time.Millisecond) {
		var stats goruntime.MemStats
		goruntime.GC()
		goruntime.ReadMemStats(&stats)
		peak = max(peak, stats.HeapAlloc>>20)
	}
	if peak > calls*each {
		t.Errorf("the heap reached %d MiB", peak)
	}
	t.Logf("the heap reached %d MiB", peak)
}

func TestCutStreamIsResumedAndTheCallNotRepeated(t *testing.T) {
	t.Parallel()
	var calls, id atomic.Int64
	box := start(t, unrulyHTTP(t, sharedServer(true), nil, func(w http.ResponseWriter, r *http.Request, body []byte) bool {
		if _, bad := faultIn(body); bad {
			calls.Add(1)
			id.Store(gjson.GetBytes(body, "id").Int())
		}
		if r.Header.Get("Last-Event-ID") != "first" {
			return false
		}
		w.Header().Set("Content-Type", sseType)
		_, _ = io.WriteString(w, "data: "+strings.NewReplacer("$ID", fmt.Sprint(id.Load()), "$FILL", "").Replace(textFirst)+"\n\n")
		return true
	}))
	got := callWith(t.Context(), box, "bad", fault{Type: sseType, Body: "id: first\nretry: 1\ndata:\n\nid: second\ndata: {", Cut: true})
	if got != "fine" || calls.Load() != 1 {
		t.Errorf("got %q after %d calls", got, calls.Load())
	}
}

func TestExpiredSessionFailsNoCall(t *testing.T) {
	t.Parallel()
	for _, status := range []int{400, 404, 500} {
		var expired, last atomic.Value
		box := start(t, unrulyHTTP(t, sharedServer(true), nil, func(w http.ResponseWriter, r *http.Request, _ []byte) bool {
			session := r.Header.Get("Mcp-Session-Id")
			if session == expired.Load() {
				http.Error(w, "no such session", status)
				return true
			}
			last.Store(session)
			return false
		}))
		var calls sync.WaitGroup
		for user := range 20 {
			calls.Go(func() { expect(t, callWith(t.Context(), box, "hold", userArgs{user}), fmt.Sprint("for user ", user)) })
			if user == 9 {
				eventually(t, "10 calls wait", func() bool { return call(t.Context(), box, "waiting") == "10" })
				expired.Store(last.Load())
			}
		}
		eventually(t, "20 calls wait", func() bool { return t.Failed() || call(t.Context(), box, "waiting") == "20" })
		call(t.Context(), box, "release")
		calls.Wait()
	}
}

func TestBusyServerKeepsItsSession(t *testing.T) {
	t.Parallel()
	var sessions atomic.Int64
	box := start(t, unrulyHTTP(t, sharedServer(true), nil, func(w http.ResponseWriter, r *http.Request, body []byte) bool {
		method := gjson.GetBytes(body, "method").Str
		if method == "initialize" {
			sessions.Add(1)
		}
		busy := method == "ping" || r.Method == http.MethodGet
		if busy {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return busy
	}))
	if got := call(t.Context(), box, "waiting"); got != "0" || sessions.Load() != 1 {
		t.Errorf("got %q, in %d sessions", got, sessions.Load())
	}
}
