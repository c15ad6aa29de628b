//go:build unix

package ownagent

import (
	"encoding/base64"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// filesOf gives the data URLs in a request to the model.
func filesOf(messages gjson.Result) (urls []string) {
	for _, part := range messages.Get("#.content|@flatten").Array() {
		if url := part.Get("image_url.url").Str + part.Get("file.file_data").Str; url != "" {
			urls = append(urls, url)
		}
	}
	return urls
}

func (r *rig) files(t *testing.T) {
	c := &chat{t: t, server: r.serve(t, "--agent-repeatable"), id: "s", runID: "attached", prompt: "what are these?"}
	noise := make([]byte, 300_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var want []string
	for _, f := range [][3]string{{"a.png", "image/png", "\x89PNG\r\n\x1a\n"}, {"b.pdf", "application/pdf", "%PDF-1.7\n"}} {
		data := f[2] + string(noise)
		status, answer := c.server.Do(http.MethodPut, "/api/sessions/s/files/"+f[0]+"?name="+f[0], data, "Content-Type", f[1])
		require.Equal(t, http.StatusCreated, status, answer)
		want = append(want, "data:"+f[1]+";base64,"+base64.StdEncoding.EncodeToString([]byte(data)))
	}
	heard := func() {
		r.requireAnswer(c)
		got := r.model.callsFor(c.prompt)[0].files
		require.True(t, len(got) == 2 && got[0] == want[0] && got[1] == want[1], "for %q the model got %.60q", c.prompt, got)
	}
	c.post(protocol.Prompt, map[string]any{"runId": c.runID, "text": c.prompt, "files": []protocol.File{{FileID: "a.png"}, {FileID: "b.pdf"}}})
	heard()
	c.ask("next", "and which is larger?", "")
	heard()
	r.restart(c.server, c.server.Kill)
	c.ask("killed", "are they still there?", "")
	heard()
}
