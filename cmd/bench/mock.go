//go:build linux

package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/agent/openai/openaitest"
	"github.com/tidwall/gjson"
)

// mockCmd is an upstream for each agent, under the agent's name, that answers /stream as the demo does.
type mockCmd struct{}

// Run serves until the process is killed.
func (mockCmd) Run() error {
	anthropic := func(kind, fields string) string {
		return fmt.Sprintf("event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, fields)
	}
	agui := func(kind, fields string) string { return fmt.Sprintf("data: {\"type\":%q%s}\n\n", kind, fields) }
	routes := http.NewServeMux()
	routes.HandleFunc("/openai/", openaitest.Paced)
	routes.Handle("/anthropic/", paced{
		start: anthropic("message_start", `,"message":{"id":"{run}","role":"assistant","model":"paced","content":[],"usage":{"input_tokens":1}}`) +
			anthropic("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`),
		token: anthropic("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":"%s"}`),
		end: anthropic("content_block_stop", `,"index":0`) +
			anthropic("message_delta", `,"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":1}`) + anthropic("message_stop", ""),
	})
	routes.Handle("/agui", paced{
		start: agui("RUN_STARTED", `,"threadId":"t","runId":"{run}"`) + agui("TEXT_MESSAGE_START", `,"messageId":"{run}","role":"assistant"`),
		token: agui("TEXT_MESSAGE_CONTENT", `,"messageId":"{run}","delta":"%s"`),
		end:   agui("TEXT_MESSAGE_END", `,"messageId":"{run}"`) + agui("RUN_FINISHED", `,"threadId":"t","runId":"{run}"`),
	})
	return serveLocally(routes)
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
