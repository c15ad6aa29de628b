package greedy

import (
	"io"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	// A prompt that ends in floodPrefix and the name of a flood gets that flood.
	floodPrefix = "flood "
	floodBytes  = 100_000_000
	// silence is a prompt that is never answered.
	silence = "say nothing"
)

// reply is a stream of start, piece as often as makes floodBytes, and end. In piece, * stands for 10 kB.
type reply struct{ start, piece, end string }

func mockUpstream() http.Handler {
	data := func(json string) string { return "data: " + json + "\n\n" }
	delta := func(json string) string { return data(`{"choices":[{"index":0,"delta":` + json + `}]}`) }
	finish := func(reason string) string {
		return data(`{"choices":[{"index":0,"delta":{},"finish_reason":"`+reason+`"}]}`) + data("[DONE]")
	}
	arguments := func(text string) string {
		return delta(`{"tool_calls":[{"index":0,"function":{"arguments":"` + text + `"}}]}`)
	}
	chunk := func(text string) string {
		return data(`{"type":"TOOL_CALL_ARGS","toolCallId":"c","delta":"` + text + `"}`)
	}
	started, finished := data(`{"type":"RUN_STARTED","threadId":"t","runId":"r"}`), data(`{"type":"RUN_FINISHED","threadId":"t","runId":"r"}`)
	routes := http.NewServeMux()
	routes.Handle("/openai/", replies{
		"":      {start: delta(`{"content":"ok"}`), end: finish("stop")},
		"text":  {piece: delta(`{"content":"*"}`), end: finish("stop")},
		"lines": {piece: "data: *\n", end: "\n" + finish("stop")},
		"arguments": {
			start: delta(`{"tool_calls":[{"index":0,"id":"c","function":{"name":"send","arguments":"{\"text\":\""}}]}`),
			piece: arguments("*"), end: arguments(`\"}`) + finish("tool_calls"),
		},
	})
	routes.Handle("/agui", replies{
		"":       {start: started, end: finished},
		"custom": {start: started + `data: {"type":"CUSTOM","name":"chart","value":"`, piece: "*", end: "\"}\n\n" + finished},
		"arguments": {
			start: started + data(`{"type":"TOOL_CALL_START","toolCallId":"c","toolCallName":"send"}`) + chunk(`{\"text\":\"`),
			piece: chunk("*"), end: chunk(`\"}`) + data(`{"type":"TOOL_CALL_END","toolCallId":"c"}`) + finished,
		},
	})
	return routes
}

// replies holds the floods by name, and the ordinary answer under "".
type replies map[string]reply

func (all replies) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	prompt := gjson.GetBytes(body, "messages.@reverse.0.content").Str
	if strings.HasSuffix(prompt, silence) {
		<-r.Context().Done()
		return
	}
	_, name, _ := strings.Cut(prompt, floodPrefix)
	reply, known := all[name]
	if !known {
		reply = all[""]
	}
	w.Header().Set("Content-Type", "text/event-stream")
	_, err = io.WriteString(w, reply.start)
	piece := strings.Replace(reply.piece, "*", strings.Repeat("0123456789", 1000), 1)
	for sent := 0; piece != "" && sent < floodBytes && err == nil; sent += len(piece) {
		_, err = io.WriteString(w, piece)
	}
	_, _ = io.WriteString(w, reply.end)
}
