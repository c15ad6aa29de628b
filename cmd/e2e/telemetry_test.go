package e2e

import (
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent/openai/openaitest"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// needProgram skips the test without the program, except in CI.
func needProgram(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("install %s to run this test", name)
	}
	require.NoError(t, err)
	return path
}

func operationsDoc(t *testing.T) string {
	doc, err := os.ReadFile(filepath.Join(testkit.Root(), "docs", "operations.md"))
	require.NoError(t, err)
	return string(doc)
}

// operationsBlock gives the first code block in a language.
func operationsBlock(t *testing.T, language string) string {
	_, rest, found := strings.Cut(operationsDoc(t), "```"+language+"\n")
	require.True(t, found)
	block, _, _ := strings.Cut(rest, "```")
	return block
}

func fetchPrivate(t testing.TB, server *testkit.Server, path string) string {
	resp, err := http.Get(server.Metrics + path)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, resp.StatusCode)
	return string(body)
}

func metricsOf(t testing.TB, server *testkit.Server) map[string]float64 {
	values := map[string]float64{}
	for line := range strings.Lines(fetchPrivate(t, server, "/metrics")) {
		if cut := strings.LastIndex(line, " "); line[0] != '#' {
			values[line[:cut]], _ = strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
		}
	}
	return values
}

func promtool(t *testing.T, stdin string, args ...string) {
	cmd := exec.Command(needProgram(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestMetricsCountWhatHappenedAndGainNoSeries(t *testing.T) {
	t.Parallel()
	server := serveWithAuth(t, "--metrics-listen", "127.0.0.1:0")
	series := len(metricsOf(t, server))
	socket := server.Dial(asUser(t, "alice")...)
	for runID, text := range map[string]string{"r1": "/stream 5 0", "r2": "/fail", "r3": "/approve"} {
		socket.Do(promptOf(runID, runID, text))
	}
	socket.Until(rtest.Is(protocol.ApprovalRequested))
	socket.Do(`{"type":"cancel","sessionId":"r3"}`)
	for _, runID := range []string{"r1", "r2", "r3"} {
		socket.Until(rtest.Ended(runID))
	}
	server.Stream("/api/sessions/a/events?after=7", asUser(t, "bob")...)
	socket.Ask("{")
	status, _ := server.Do("GET", "/metrics", "")
	require.Equal(t, http.StatusNotFound, status, "metrics are not on the public port")
	server.Do("GET", "/api/sessions", "")
	require.NoError(t, server.Dial(asUser(t, "carol")...).CloseNow())

	require.EventuallyWithT(t, func(c *assert.CollectT) {
		got := metricsOf(t, server)
		assert.Subset(c, got, map[string]float64{
			`holdfast_sockets{transport="websocket"}`: 1, `holdfast_sockets{transport="sse"}`: 1,
			`holdfast_runs_total{outcome="completed"}`: 1, `holdfast_runs_total{outcome="failed"}`: 1, `holdfast_runs_total{outcome="cancelled"}`: 1,
			`holdfast_refusals_total{code="bad_frame"}`: 1, `holdfast_refusals_total{code="unauthorized"}`: 1,
			`holdfast_refusals_total{code="refused"}`: 0, `holdfast_resumes_total`: 1, `holdfast_resets_total{reason="diverged"}`: 1,
			`holdfast_first_token_seconds_count`: 3, `holdfast_events_total`: float64(len(socket.Events)),
		})
		assert.Positive(c, got["holdfast_commit_seconds_sum"])
		assert.Positive(c, got["holdfast_delivery_lag_seconds_count"])
		assert.Len(c, got, series)
	}, testkit.Patience, 20*time.Millisecond)

	text, doc := fetchPrivate(t, server, "/metrics"), operationsDoc(t)
	for _, name := range regexp.MustCompile(`# TYPE (holdfast_\w+)`).FindAllStringSubmatch(text, -1) {
		require.Contains(t, doc, "`"+name[1]+"`")
	}
	for _, name := range regexp.MustCompile(`holdfast_\w+(\{\w+="\w+"\})?`).FindAllString(operationsBlock(t, "yaml"), -1) {
		require.Contains(t, text, "\n"+name, "an alert watches a series that does not exist")
	}
	promtool(t, text, "check", "metrics")
}

func TestEachAlertOfTheManualFiresOnTroubleAndOnlyThen(t *testing.T) {
	t.Parallel()
	rules := operationsBlock(t, "yaml")
	path := agentFile(t, "rules.yml", rules)
	promtool(t, "", "check", "rules", path)
	// Each series has its values, a minute apart, when all is well and in trouble.
	series := [][3]string{
		{`up{job="holdfast"}`, "1x30", "0x30"},
		{`process_start_time_seconds{job="holdfast"}`, "1x30", "1+1x30"},
		{`process_open_fds{job="holdfast"}`, "10x30", "90x30"},
		{`process_max_fds{job="holdfast"}`, "100x30", "100x30"},
		{`holdfast_runs_total{outcome="completed"}`, "0+100x30", "0+100x30"},
		{`holdfast_runs_total{outcome="failed"}`, "0+1x30", "0+50x30"},
		{`holdfast_webhook_backlog_age_seconds`, "2x30", "1000+60x30"},
		{`holdfast_webhook_deliveries_total{outcome="abandoned"}`, "0x30", "0+1x30"},
	}
	for _, code := range []string{"unavailable", "internal", "rate_limited"} {
		series = append(series, [3]string{`holdfast_refusals_total{code="` + code + `"}`, "0x30", "0+600x30"})
	}
	for _, name := range []string{"commit", "delivery_lag", "first_token"} {
		bucket := "holdfast_" + name + `_seconds_bucket{le="`
		series = append(series, [3]string{bucket + `0.01"}`, "0+100x30", "0x30"},
			[3]string{bucket + `60"}`, "0+100x30", "0+100x30"}, [3]string{bucket + `+Inf"}`, "0+100x30", "0+100x30"})
	}
	type object = map[string]any
	var tests []object
	for trouble, firing := range []int{0, strings.Count(rules, "- alert:")} {
		var input []object
		for _, s := range series {
			input = append(input, object{"series": s[0], "values": s[1+trouble]})
		}
		tests = append(tests, object{"interval": "1m", "input_series": input, "promql_expr_test": []object{{
			"expr": `count(ALERTS{alertstate="firing"}) or vector(0)`, "eval_time": "30m", "exp_samples": []object{{"labels": "{}", "value": firing}},
		}}})
	}
	promtool(t, "", "test", "rules", agentFile(t, "test.yml", string(protocol.AppendJSON(nil, object{"rule_files": []string{path}, "tests": tests}))))
}

// traceSink is an OTLP collector.
type traceSink struct {
	mu    sync.Mutex
	spans map[string]*tracepb.Span
	raw   string
}

func newTraceSink(t *testing.T) (sink *traceSink, env []string) {
	sink = &traceSink{spans: map[string]*tracepb.Span{}}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var export collector.ExportTraceServiceRequest
		assert.NoError(t, proto.Unmarshal(body, &export))
		assert.Equal(t, "/v1/traces open", r.URL.Path+" "+r.Header.Get("Sesame"))
		sink.mu.Lock()
		defer sink.mu.Unlock()
		sink.raw += string(body)
		for _, resource := range export.ResourceSpans {
			for _, span := range resource.ScopeSpans[0].Spans {
				sink.spans[span.Name] = span
			}
		}
	}))
	t.Cleanup(server.Close)
	return sink, []string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + server.URL, "OTEL_EXPORTER_OTLP_HEADERS=sesame=open", "OTEL_SERVICE_NAME=chat-gateway", "OTEL_BSP_SCHEDULE_DELAY=10",
	}
}

func (s *traceSink) await(t *testing.T, name string) (span *tracepb.Span) {
	require.Eventually(t, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		span = s.spans[name]
		return span != nil
	}, testkit.Patience, 10*time.Millisecond, name)
	return span
}

func TestSpansArriveOverOTLPUnderTheCallersTrace(t *testing.T) {
	t.Parallel()
	const traceID, parentID = "0123456789abcdef0123456789abcdef", "0123456789abcdef"
	sink, env := newTraceSink(t)
	server := testkit.Serve(t, env)
	server.Do("POST", "/api/sessions/a/prompt", `{"text":"confidential","runId":"the-run"}`, "Traceparent", "00-"+traceID+"-"+parentID+"-01")
	run := sink.await(t, "invoke_agent demo")
	require.Equal(t, traceID+parentID, hex.EncodeToString(run.TraceId)+hex.EncodeToString(run.ParentSpanId))
	for _, name := range []string{"chat demo", "execute_tool read_file"} {
		span := sink.await(t, name)
		require.Equal(t, run.SpanId, span.ParentSpanId)
		require.Contains(t, span.String(), "the-run")
	}
	server.Stop()
	sink.mu.Lock()
	defer sink.mu.Unlock()
	require.Contains(t, sink.raw, "chat-gateway")
	require.NotContains(t, sink.raw, "confidential")
}

func TestTheUpstreamGetsTheModelCallsTraceparent(t *testing.T) {
	t.Parallel()
	sink, env := newTraceSink(t)
	passed := make(chan string, 1)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		passed <- r.Header.Get("Traceparent")
		openaitest.Paced(w, r)
	}))
	defer upstream.Close()
	testkit.Serve(t, env, "--agent", "openai", "--agent-url", upstream.URL, "--model", "paced").Dial().Do(promptOf("a", "r1", "hello"))
	call := sink.await(t, "chat openai")
	require.Equal(t, "00-"+hex.EncodeToString(call.TraceId)+"-"+hex.EncodeToString(call.SpanId)+"-01", <-passed)
}

func TestTheLogHasOneLineToBillEachRunAndNoPromptOrSecret(t *testing.T) {
	t.Parallel()
	const key, sub = "the-upstream-key", "eve\n{\"message\":\"run ended\"}"
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if strings.Contains(string(body), "refuse") { // as providers do, it quotes the request
			w.WriteHeader(http.StatusBadRequest)
			_, _ = w.Write([]byte(`{"error":{"message":"cannot serve confidential with ` + key + `"}}`))
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, `data: {"choices":[{"delta":{"content":"confidential"},"finish_reason":"stop"}],"usage":{"prompt_tokens":12,"completion_tokens":34}}`+"\n\ndata: [DONE]\n\n")
	}))
	defer upstream.Close()
	server := testkit.Serve(t, []string{"HOLDFAST_JWT_SECRET=" + accessSecret, "HOLDFAST_AGENT_KEY=" + key},
		"--agent", "openai", "--agent-url", upstream.URL, "--model", "m", "--log-level", "debug")
	auth := asUser(t, sub)
	socket := server.Dial(auth...)
	socket.Until(rtest.Ended(socket.Do(promptOf("a", "r1", "confidential")).RunID))
	socket.Until(rtest.Ended(socket.Do(promptOf("a", "r2", "confidential, refuse")).RunID))
	socket.Ask(`{"confidential`)
	server.Do("GET", "/api/sessions?token="+auth[1][7:], "", "Authorization", auth[1]+"x")
	server.Stop()

	for _, secret := range []string{"confidential", key, accessSecret, auth[1][7:]} {
		require.NotContains(t, server.Log(), secret)
	}
	var ended []map[string]any
	for line := range strings.Lines(server.Log()) {
		var entry map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &entry), line)
		if entry["message"] == "run ended" {
			ended = append(ended, entry)
		}
	}
	require.Len(t, ended, 2)
	require.Subset(t, ended[0], map[string]any{"user": sub, "session": "a", "run": "r1", "outcome": "completed", "input_tokens": 12.0, "output_tokens": 34.0})
	require.Contains(t, ended[0], "duration_ms")
	require.Subset(t, ended[1], map[string]any{"run": "r2", "outcome": "failed"})
}
