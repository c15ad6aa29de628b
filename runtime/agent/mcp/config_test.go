package mcp_test

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
	"golang.org/x/text/encoding/unicode"
)

func read(t *testing.T, text string) ([]mcp.Server, error) {
	path := filepath.Join(t.TempDir(), "mcp.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return mcp.ReadFile(path)
}

func TestFileAsEditorsSaveIt(t *testing.T) {
	t.Setenv("MCP_TEST_TOKEN", "t0ken")
	const clean = `{"mcpServers": {
		"files": {"command": "npx", "args": ["é", "8"], "env": {"A": "1", "B": "$B"}, "allow": ["read", "list"], "shared": true},
		"web": {"url": "http://127.0.0.1/mcp", "headers": {"Authorization": "Bearer t0ken"}}}}`
	const edited = `// Tools
	{"globalShortcut": "", "mcpServers": {
		"old": {"disabled": true, "command": "${NOT_SET_ANYWHERE}"},
		"files": /* local */ {"type": "stdio", "command": "npx", "args": ["${NOT_SET_ANYWHERE:-é}", 8,], "env": {"A": 1, "B": "$B"},
			"autoApprove": [" read"], "alwaysAllow": ["list"], "shared": true, "timeout": 60, "trust": true,},
		"web": {"type": "http", "serverUrl": "http://127.0.0.1/mcp", "args": null, "headers": {"Authorization": "Bearer ${env:MCP_TEST_TOKEN}"}},
	}} // end`
	want := []mcp.Server{
		{
			Name: "files", Command: "npx", Args: []string{"é", "8"}, Env: map[string]string{"A": "1", "B": "$B"},
			Headers: map[string]string{}, Allow: []string{"read", "list"}, Shared: true,
		},
		{Name: "web", URL: "http://127.0.0.1/mcp", Env: map[string]string{}, Headers: map[string]string{"Authorization": "Bearer t0ken"}},
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"clean": clean, "edited": edited, "UTF-16": utf16,
		"Notepad": "\uFEFF" + strings.ReplaceAll(edited, "\n", "\r\n"),
		"VS Code": strings.Replace(clean, "mcpServers", "servers", 1),
	} {
		if got, err := read(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v (%v)", name, got, err)
		}
	}
}

func TestBrokenFileIsNamedWithItsLine(t *testing.T) {
	t.Setenv("HOLDFAST_AGENT_KEY", "hunter22")
	for entry, want := range map[string]string{
		`{"command": "a" "args": []}`:                              "line 3",
		`{"command": "a", "env": {"KEY": hunter22}}`:               "line 3, column 33: not a JSON value",
		`{"command": "C:\Users\hunter22"}`:                         "backslash",
		"{\"command\": \"a\",\n\"args\": \"b\"}":                   `line 4: server "s": args cannot be a JSON string`,
		`{"command": "a", "allow": true}`:                          "allow cannot be a JSON bool",
		`{"command": "a", "args": [[]]}`:                           "must be a string",
		`{"comand": "a"}`:                                          `line 2: server "s": it needs either`,
		`{"url": "localhost/?key=hunter22"}`:                       "http://",
		`{"type": "sse", "url": "http://127.0.0.1"}`:               "streamable HTTP",
		`{"command": "${NOT_SET_ANYWHERE}"}`:                       "NOT_SET_ANYWHERE is not set",
		`{"command": "${input:token}"}`:                            "input:token is not set",
		`{"command": "a", "env": {"K": "${HOLDFAST_AGENT_KEY}"}}`:  "not given to tool servers",
		`{"command": "${input:api-key}"}`:                          "INPUT_API_KEY",
		`{"command": "${command:pick}"}`:                           "only an editor",
		`{"command": "a", "envFile": "absent.env"}`:                "absent.env",
		`{"url": "http://a", "headers": {"K": "B\u00a0hunter22"}}`: `header K holds the invisible character "\u00a0"`,
		`{"command": "a"}, "s": {"command": "b"}`:                  "same name",
	} {
		_, err := read(t, "{\"mcpServers\": {\n\"s\":\n"+entry+"}}")
		if err == nil || !strings.Contains(err.Error(), "mcp.json: line ") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter22") {
			t.Errorf("%s: got %v, want %q", entry, err, want)
		}
	}
	for _, text := range []string{"", "[]", "{}", `{"mcpServers": []}`, "```json\n{}\n```"} {
		if _, err := read(t, text); err == nil || !strings.Contains(err.Error(), "line ") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestEditorsVariablesAreFilledIn(t *testing.T) {
	home, cwd := t.TempDir(), t.TempDir()
	project := filepath.Join(home, "shop")
	t.Chdir(cwd)
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("INPUT_API_KEY", "k3y")
	write := func(path, text string) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for file, folder := range map[string]string{
		"shop/.vscode/mcp.json": project, "shop/.cursor/mcp.json": project, "shop/.mcp.json": project, ".cursor/mcp.json": cwd, ".claude.json": cwd,
	} {
		write(filepath.Join(folder, ".env"), "\uFEFF# keys\r\nexport A='from file'\r\nB=lost\r\nHOLDFAST_AGENT_KEY=ours\r\n")
		write(filepath.Join(home, file), `{"inputs": [{"id": "api-key", "default": "unused"}, {"id": "port", "default": "80"},], "servers": {"s": {
			"command": "~/server", "cwd": "${workspaceFolder}", "envFile": ".env", "env": {"B": "${input:api-key}"},
			"args": ["${userHome}${/}a${pathSeparator}b", "${workspaceFolderBasename}", "${cwd}", "${input:port}", "~/remote"]}}}`)
		want := []mcp.Server{{
			Name: "s", Command: home + "/server", Dir: folder, Env: map[string]string{"A": "from file", "B": "k3y"}, Headers: map[string]string{},
			Args: []string{filepath.Join(home, "a", "b"), filepath.Base(folder), cwd, "80", "~/remote"},
		}}
		if got, err := mcp.ReadFile(filepath.Join(home, file)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v (%v)", file, got, err)
		}
	}
}
