//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/agent/openai/openaitest"
	"github.com/tidwall/gjson"
)

// mockCmd is an upstream for each agent, under the agent's name, that answers /stream as the demo does.
type mockCmd struct {
	// Certificate, if set, makes it speak TLS, and is where it writes the certificate to trust.
	Certificate string
}

// mock starts one on the cores that the load has, and gives its URL.
func (l *lab) mock(ctx context.Context, s *server, secure bool) (string, error) {
	args, scheme := []string{l.self, "mock"}, "http"
	if secure {
		args, scheme = append(args, "--certificate", s.certificate()), "https"
	}
	p, err := s.spawn(ctx, instance.Command{Args: args, Env: []string{"GOGC=800", "GOMAXPROCS=1"}})
	if err != nil {
		return "", err
	}
	s.loaders = append(s.loaders, p.PID)
	return scheme + strings.TrimPrefix(p.URL, "http"), nil
}

func (s *server) certificate() string { return filepath.Join(s.dir, "mock.pem") }

// Run serves until the process is killed.
func (c *mockCmd) Run(ctx context.Context) error {
	named := func(kind, fields string) string {
		return fmt.Sprintf("event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, fields)
	}
	plain := func(kind, fields string) string { return fmt.Sprintf("data: {\"type\":%q%s}\n\n", kind, fields) }
	routes := http.NewServeMux()
	routes.HandleFunc("/openai/", openaitest.Paced)
	routes.Handle("/anthropic/", paced{
		start: named("message_start", `,"message":{"id":"{run}","role":"assistant","model":"paced","content":[],"usage":{"input_tokens":1}}`) +
			named("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`),
		token: named("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":"%s"}`),
		end: named("content_block_stop", `,"index":0`) +
			named("message_delta", `,"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":1}`) + named("message_stop", ""),
	})
	routes.Handle("/agui", paced{
		start: plain("RUN_STARTED", `,"threadId":"t","runId":"{run}"`) + plain("TEXT_MESSAGE_START", `,"messageId":"{run}","role":"assistant"`),
		token: plain("TEXT_MESSAGE_CONTENT", `,"messageId":"{run}","delta":"%s"`),
		end:   plain("TEXT_MESSAGE_END", `,"messageId":"{run}"`) + plain("RUN_FINISHED", `,"threadId":"t","runId":"{run}"`),
	})
	const item = `"msg_0123456789abcdef0123456789abcdef0123456789abcdef01"`
	routes.Handle("/openai-responses/", paced{
		start: named("response.created", `,"response":{"id":"resp_1","model":"paced"}`) +
			named("response.output_item.added", `,"output_index":0,"item":{"id":`+item+`,"type":"message","role":"assistant","content":[]}`),
		token: named("response.output_text.delta", `,"sequence_number":1000,"item_id":`+item+
			`,"output_index":0,"content_index":0,"delta":"%s","logprobs":[],"obfuscation":"0123456789ab"`),
		end: named("response.completed", `,"response":{"id":"resp_1","model":"paced","status":"completed","output":[],"usage":{"input_tokens":1,"output_tokens":1}}`),
	})
	routes.Handle("/ai-sdk", paced{
		start: plain("start", "") + plain("start-step", "") + plain("text-start", `,"id":"0"`),
		token: plain("text-delta", `,"id":"0","delta":"%s"`),
		end:   plain("text-end", `,"id":"0"`) + plain("finish-step", "") + plain("finish", `,"finishReason":"stop"`) + "data: [DONE]\n\n",
	})
	if c.Certificate == "" {
		return serveLocally(routes)
	}
	listener, err := listenLocally()
	if err != nil {
		return err
	}
	server := &httptest.Server{Listener: listener, EnableHTTP2: true, Config: &http.Server{
		Handler: routes, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 100}, // as most servers allow
	}, TLS: &tls.Config{NextProtos: []string{"h2", "http/1.1"}}}
	server.StartTLS()
	if err := save(c.Certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})); err != nil {
		return err
	}
	fmt.Println("http://" + listener.Addr().String())
	<-ctx.Done()
	return nil
}

// paced streams the last /stream of a request. token is a format, and {run} stands for the request's runId.
type paced struct{ start, token, end string }

func (p paced) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var tokens, rate int
	body, err := io.ReadAll(r.Body)
	if err == nil {
		_, err = fmt.Sscanf(string(body[max(bytes.LastIndex(body, []byte("/stream ")), 0):]), "/stream %d %d", &tokens, &rate)
	}
	if err != nil {
		http.Error(w, "expected a /stream prompt", http.StatusBadRequest)
		return
	}
	run := strings.NewReplacer("{run}", "m"+gjson.GetBytes(body, "runId").Str)
	format, flusher := run.Replace(p.token), http.NewResponseController(w)
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprint(w, run.Replace(p.start))
	if demo.Stream(r.Context(), tokens, rate, func(token string) {
		fmt.Fprintf(w, format, token)
		_ = flusher.Flush() // a failure ends the request's context
	}) == nil {
		fmt.Fprint(w, run.Replace(p.end))
	}
}
