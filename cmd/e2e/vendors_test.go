package e2e

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// vendor is what a provider documents of its API.
type vendor struct {
	// models, unless nil, holds those that it serves.
	models []string
	rules  func(path string, request gjson.Result) error
}

// currentModels reads the models that an SDK names and does not mark as deprecated.
func currentModels(t *testing.T, module, file, modelType string) (models []string) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	require.NoError(t, err)
	source, err := parser.ParseFile(token.NewFileSet(), filepath.Join(strings.TrimSpace(string(dir)), file), nil, parser.ParseComments|parser.SkipObjectResolution)
	require.NoError(t, err)
	deprecated := 0
	for node := range ast.Preorder(source) {
		if spec, ok := node.(*ast.ValueSpec); ok && fmt.Sprint(spec.Type) == modelType {
			name, _ := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
			if strings.Contains(spec.Doc.Text(), "Deprecated:") {
				deprecated++
			} else {
				models = append(models, name)
			}
		}
	}
	require.NotEmpty(t, models, "%s no longer lists its models in %s", module, file)
	require.NotZero(t, deprecated, "%s no longer marks deprecated models in this way", module)
	return models
}

func onlyFields(object gjson.Result, allowed string) (err error) {
	for name := range object.Map() {
		if !slices.Contains(strings.Fields(allowed), name) {
			err = errors.Join(err, fmt.Errorf("unknown parameter %s", name))
		}
	}
	return err
}

func plainSchemas(schemas gjson.Result) (err error) {
	for _, schema := range schemas.Array() {
		if schema.Get("type").Str != "object" || schema.Get("[anyOf,oneOf,allOf,enum,not].#").Int() > 0 {
			err = fmt.Errorf("a schema's root is no plain object: %s", schema.Raw)
		}
	}
	if n := len(schemas.Array()); n == 0 || n > 128 {
		return fmt.Errorf("%d tools", n)
	}
	return err
}

func openAIRules(path string, request gjson.Result) error {
	if path != "/v1/responses" {
		return errors.New("function tools are not supported for this model in /v1/chat/completions; use /v1/responses")
	}
	if request.Get("store").Type != gjson.False || request.Get(`tools.#(strict!=false)`).Exists() {
		return errors.New("the response would be stored, or a schema is strict and has optional properties")
	}
	return errors.Join(plainSchemas(request.Get("tools.#.parameters")), onlyFields(request.Get("reasoning"), "effort summary"),
		onlyFields(request, "model input instructions tools stream store include reasoning max_output_tokens"))
}

func anthropicRules(path string, request gjson.Result) error {
	if path != "/v1/messages" || request.Get("max_tokens").Int() < 1 || request.Get("thinking.type").Str == "enabled" {
		return errors.New(`a wrong route, no max_tokens, or thinking that is not "adaptive"`)
	}
	return errors.Join(plainSchemas(request.Get("tools.#.input_schema")), onlyFields(request.Get("thinking"), "type display"),
		onlyFields(request, "model messages system tools stream max_tokens thinking cache_control"))
}

func compatibleRules(path string, request gjson.Result) error {
	if !strings.HasSuffix(path, "/v1/chat/completions") {
		return errors.New("a wrong route")
	}
	return errors.Join(plainSchemas(request.Get("tools.#.function.parameters")), onlyFields(request, "model messages tools stream stream_options"))
}

// guard passes on to a mock model the requests that the vendor would accept.
func (v vendor) guard(t *testing.T, model string) string {
	target, _ := url.Parse(model)
	proxy := httputil.NewSingleHostReverseProxy(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request := gjson.ParseBytes(body)
		err := v.rules(r.URL.Path, request)
		if name := request.Get("model").Str; v.models != nil && !slices.Contains(v.models, name) {
			err = fmt.Errorf("the model %s is gone from its SDK, or deprecated there", name)
		}
		if err != nil {
			http.Error(w, fmt.Sprintf(`{"error":{"message":%q}}`, err), http.StatusBadRequest)
			return
		}
		r.Body, r.URL.Path = io.NopCloser(strings.NewReader(string(body))), strings.TrimPrefix(r.URL.Path, "/api")
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// modelCommands gives the flags of each command in the docs that names a model.
func modelCommands(t *testing.T) (commands []map[string]string) {
	pages, _ := filepath.Glob(filepath.Join(testkit.Root(), "docs", "*.md"))
	for _, page := range append(pages, filepath.Join(testkit.Root(), "README.md")) {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, command := range regexp.MustCompile(`holdfast serve .*--model .*`).FindAllString(strings.ReplaceAll(string(text), "\\\n", ""), -1) {
			flags := map[string]string{}
			for _, flag := range regexp.MustCompile(`(--[a-z-]+) (?:'([^']*)'|(\S+))`).FindAllStringSubmatch(command, -1) {
				flags[flag[1]] = flag[2] + flag[3]
			}
			commands = append(commands, flags)
		}
	}
	require.GreaterOrEqual(t, len(commands), 7)
	return commands
}

func TestEachModelCommandInTheDocsCompletesAToolRound(t *testing.T) {
	t.Parallel()
	file := agentFile(t, "notes.txt", "buy milk")
	model := agentAimock(t, fmt.Sprintf(`
		{"match":{"hasToolResult":true},"response":{"content":"Done."}},
		{"match":{"userMessage":"read"},"response":{"toolCalls":[{"name":"read_text_file","arguments":{"path":%q}}]}}`, file), "")
	tools := agentFile(t, "mcp.json", fmt.Sprintf(`{"mcpServers":{"files":{"command":%q,"args":[%q],"allow":["read_text_file"]}}}`,
		agentNodeProgram(t, "mcp-server-filesystem"), filepath.Dir(file)))
	openAI := vendor{currentModels(t, "github.com/openai/openai-go/v3", "shared/shared.go", "ChatModel"), openAIRules}
	anthropic := vendor{currentModels(t, "github.com/anthropics/anthropic-sdk-go/v2", "message.go", "Model"), anthropicRules}
	play := func(flags map[string]string, want string) {
		v, path := openAI, "/v1"
		if address, _ := url.Parse(flags["--agent-url"]); address.Host != "" {
			v, path = vendor{rules: compatibleRules}, address.Path
		} else if flags["--agent"] == "anthropic" {
			v = anthropic
		}
		flags["--agent-url"], flags["--mcp"] = v.guard(t, model)+path, tools
		var args []string
		for name, value := range flags {
			args = append(args, name, value)
		}
		server := testkit.Serve(t, nil, args...)
		c := agentOpen(t, server)
		c.prompt("r", "read")
		c.expect("r", want)
		server.Stop()
	}
	for _, flags := range modelCommands(t) {
		play(flags, "[read_text_file completed: buy milk]Done. run.completed")
	}
	play(map[string]string{"--agent": "openai", "--model": openAI.models[0]}, "run.failed …--agent openai-responses.")
	play(map[string]string{"--agent": "anthropic", "--model": "claude-opus-4-5"}, "run.failed …deprecated there")
}
