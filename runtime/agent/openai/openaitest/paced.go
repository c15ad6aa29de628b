// Package openaitest is a Chat Completions server for load tests.
package openaitest

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// chunkStart makes a chunk about as long as a real provider's.
const chunkStart = `data: {"id":"chatcmpl-0123456789abcdefghijklmnopqrs","object":"chat.completion.chunk","created":1798761600,` +
	`"model":"paced","service_tier":"default","system_fingerprint":"fp_0123456789","choices":[`

// Paced answers on any path. If the last line of the last message is "/stream N RATE",
// it streams N tokens, RATE a second (0: unpaced), each in a write of its own. Token i
// is "<i>@<Unix µs at which it was due> ", like the demo agent's. Any other prompt gets one token.
func Paced(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 64<<20))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var prompt string
	gjson.GetBytes(body, "messages").ForEach(func(_, message gjson.Result) bool {
		prompt = message.Get("content").Str
		return true
	})
	var count int
	var rate float64
	if _, err := fmt.Sscanf(prompt[strings.LastIndexByte(prompt, '\n')+1:], "/stream %d %g", &count, &rate); err != nil {
		count, rate = 1, 0
	}

	w.Header().Set("Content-Type", "text/event-stream")
	flusher := http.NewResponseController(w)
	timer := time.NewTimer(0)
	defer timer.Stop()
	start := time.Now()
	var chunk []byte
	for i := range count {
		due := time.Now()
		if rate > 0 {
			due = start.Add(time.Duration(float64(i) / rate * float64(time.Second)))
			timer.Reset(time.Until(due))
			select {
			case <-timer.C:
			case <-r.Context().Done():
				return
			}
		}
		chunk = append(chunk[:0], chunkStart+`{"index":0,"delta":{"content":"`...)
		chunk = append(strconv.AppendInt(chunk, int64(i), 10), '@')
		chunk = strconv.AppendInt(chunk, due.UnixMicro(), 10)
		chunk = append(chunk, ` "},"logprobs":null,"finish_reason":null}],"usage":null}`+"\n\n"...)
		if _, err := w.Write(chunk); err != nil || flusher.Flush() != nil {
			return
		}
	}
	_, _ = fmt.Fprintf(w, chunkStart+`{"index":0,"delta":{},"finish_reason":"stop"}],`+
		`"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`+"\n\ndata: [DONE]\n\n", len(body)/4, count)
}
