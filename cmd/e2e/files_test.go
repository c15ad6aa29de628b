//go:build unix

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestAnMCPServersPictureReachesTheUserAndTheModelAndIsInABackup(t *testing.T) {
	t.Parallel()
	afterTool := make(chan string, 1)
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		choice := `"delta":{"tool_calls":[{"index":0,"id":"c","function":{"name":"get-tiny-image","arguments":"{}"}}]},"finish_reason":"tool_calls"`
		if strings.Contains(string(body), "tool_call_id") {
			afterTool <- string(body)
			choice = `"delta":{"content":"A logo."},"finish_reason":"stop"`
		}
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, `data: {"choices":[{`+choice+"}]}\n\ndata: [DONE]\n\n")
	}))
	t.Cleanup(model.Close)
	everything := filepath.Join(testkit.Root(), "clientjs/node_modules/.bin/mcp-server-everything")
	servers, _ := json.Marshal(map[string]any{"mcpServers": map[string]any{"s": map[string]any{"command": everything, "allow": []string{"get-tiny-image"}}}})
	server := testkit.Serve(t, nil, "--agent", "openai", "--agent-url", model.URL+"/v1", "--model", "m", "--mcp", agentFile(t, "mcp.json", string(servers)))
	socket := server.Dial()
	socket.Do(promptOf("a", "r1", "show me"))
	files := runtimetest.All(socket.Until(runtimetest.Ended("r1")), protocol.FileEvent)
	require.Len(t, files, 1)

	backup := filepath.Join(t.TempDir(), "backup")
	archiveRun(t, server.Store, "backup", backup)
	status, picture := testkit.Serve(t, nil, "--store", backup).Do(http.MethodGet, "/api/sessions/a/files/"+files[0].FileID, "")
	require.Equal(t, http.StatusOK, status)
	require.True(t, strings.HasPrefix(picture, "\x89PNG"))
	require.Contains(t, <-afterTool, `"data:image/png;base64,`+base64.StdEncoding.EncodeToString([]byte(picture))+`"`)
}
