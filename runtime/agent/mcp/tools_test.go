//go:build unix

package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
)

func names(tools []runtime.Tool) (names []string) {
	for _, tool := range tools {
		names = append(names, tool.Name)
	}
	return names
}

func TestResultHasAllItsDataOnce(t *testing.T) {
	t.Parallel()
	box := start(t, unrulyStdio("s", ""))
	text := func(texts ...string) string {
		for i := range texts {
			texts[i] = fmt.Sprintf(`{"type":"text","text":%q}`, texts[i])
		}
		return `"content":[` + strings.Join(texts, ",") + `],"structuredContent":`
	}
	const image = `[{"type":"image","mimeType":"image/png","data":"not base64"}]`
	for result, want := range map[string]string{
		text("Found 2.") + `{"rows":[{"id":9007199254740993},{"id":2}]}`: "Found 2.\n" + `{"rows":[{"id":9007199254740993},{"id":2}]}`,
		text("Found 2.") + `{"count":2}`:                                 "Found 2.\n" + `{"count":2}`,
		text(`{"a":1,"b":2}`) + `{"a":2,"b":1}`:                          `{"a":1,"b":2}` + "\n" + `{"a":2,"b":1}`,
		text("No.") + `{"field":"city"},"isError":true`:                  "error: No.\n" + `{"field":"city"}`,
		text(`{ "b": "\u00e9", "a": [1.0] }`) + `{"a":[1],"b":"é"}`:      `{ "b": "\u00e9", "a": [1.0] }`,
		text("a file") + `{"content":"a file"}`:                          "a file",
		text("42") + `{"result":42}`:                                     "42",
		text("a", "b") + `{"result":["a","b"]}`:                          "a\nb",
		text(`{"a":1}`, `{"a":2}`) + `{"result":[{"a":1},{"a":2}]}`:      `{"a":1}` + "\n" + `{"a":2}`,
		text("alone") + `null`:                                           "alone",
		text() + `{"id":9007199254740993}`:                               `{"id":9007199254740993}`,

		`"content":` + image + `,"structuredContent":{"content":` + image + `}`: "[image/png image, left out]",
		`"content":[{"type":"video"},{"type":"text","text":"a clip"}]`:          "[video, left out]\na clip",
	} {
		if got := callWith(t.Context(), box, "bad", fault{Body: `{"jsonrpc":"2.0","id":$ID,"result":{` + result + "}}\n"}); got != want {
			t.Errorf("%s:\n got %q\nwant %q", result, got, want)
		}
	}
}

func TestPicturesAndBinaryResourcesBecomeFiles(t *testing.T) {
	t.Parallel()
	tools := start(t, unrulyStdio("s", "")).Current()
	const content = `{"type":"text","text":"See"},{"type":"image","mimeType":"image/png","data":"AP8="},` +
		`{"type":"resource","resource":{"uri":"file:///a/b.pdf","mimeType":"application/pdf","blob":"AQ=="}}`
	args, _ := json.Marshal(fault{Body: `{"jsonrpc":"2.0","id":$ID,"result":{"content":[` + content + "]}}\n"})
	bad := tools[slices.IndexFunc(tools, func(tool runtime.Tool) bool { return tool.Name == "bad" })]
	got, err := bad.Run(t.Context(), runtime.Invocation{Args: args})
	want := runtime.WithFiles{Value: "See\n[image/png, attached]\n[file:///a/b.pdf, attached]", Files: []runtime.Attachment{
		{MediaType: "image/png", Data: []byte{0, 255}}, {MediaType: "application/pdf", Name: "b.pdf", Data: []byte{1}},
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestPingsAreAnsweredAfterTheStreamBreaks(t *testing.T) {
	t.Parallel()
	server := sharedServer(true)
	var streams, sessions atomic.Int64
	start(t, unrulyHTTP(t, server, nil, func(w http.ResponseWriter, r *http.Request, body []byte) bool {
		if gjson.GetBytes(body, "method").Str == "initialize" {
			sessions.Add(1)
		}
		if r.Method != http.MethodGet {
			return false
		}
		switch streams.Add(1) {
		case 1:
			w.Header().Set("Content-Type", sseType)
			_, _ = io.WriteString(w, "data: nonsense\n\n")
		case 2:
			w.WriteHeader(http.StatusConflict)
		case 3:
			panic(http.ErrAbortHandler)
		default:
			return false
		}
		return true
	}))
	eventually(t, "a ping is answered", func() bool { return pingClient(server) == nil })
	if sessions.Load() != 1 {
		t.Errorf("there were %d sessions", sessions.Load())
	}
}

func TestInstructionsGoWithEachToolWithinABound(t *testing.T) {
	t.Parallel()
	for _, tool := range start(t, unrulyStdio("s", "")).Tools {
		if got := tool.Instructions; !strings.HasPrefix(got, "Hold first. é") || len(got) > 8<<10 || !utf8.ValidString(got) {
			t.Errorf("%s has %d bytes: %.50q", tool.Name, len(got), got)
		}
	}
}

func serverWith(t *testing.T, tools ...*sdk.Tool) mcp.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "listed"}, nil)
	for _, tool := range tools {
		sdk.AddTool(server, tool, func(context.Context, *sdk.CallToolRequest, struct{}) (*sdk.CallToolResult, any, error) {
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: tool.Name}}}, nil, nil
		})
	}
	return unrulyHTTP(t, server, &sdk.StreamableHTTPOptions{Stateless: true}, nil)
}

func TestToolsForTheAppAreNotOffered(t *testing.T) {
	t.Parallel()
	visible := func(to ...string) sdk.Meta { return sdk.Meta{"ui": map[string]any{"visibility": to}} }
	box := start(t, serverWith(t,
		&sdk.Tool{Name: "app", Meta: visible("app")}, &sdk.Tool{Name: "both", Meta: visible("app", "model")},
		&sdk.Tool{Name: "nobody", Meta: visible([]string{}...)}, &sdk.Tool{Name: "private", Meta: sdk.Meta{"openai/visibility": "private"}},
		&sdk.Tool{Name: "view", Meta: sdk.Meta{"ui": map[string]any{"resourceUri": "ui://view"}}},
	))
	if got := names(box.Tools); !slices.Equal(got, []string{"both", "view"}) {
		t.Errorf("got %q", got)
	}
}

func TestNamesInAnyScriptStayReadableAndApart(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("n", 70)
	want := map[string]string{
		"查询天气": "Cha_Xun_Tian_Qi", "删除文件": "Shan_Chu_Wen_Jian", "поиск": "poisk", "cre\u0301er": "creer", "検索する": "Jian_Suo_suru", "검색": "geomsaeg",
		"بحث": "bHth", "🔍": `tool_\w{8}`, "🗑": `tool_\w{8}`, "他": `s__Ta_\w{8}`, "她": `s__Ta_\w{8}`, long + "1": `s__n+_\w{8}`, long + "2": `s__n+_\w{8}`,
	}
	var tools []*sdk.Tool
	for name := range want {
		tools = append(tools, &sdk.Tool{Name: name})
	}
	server := serverWith(t, tools...)
	server.Allow = []string{"她"}
	box := start(t, server)
	for _, tool := range box.Tools {
		own := call(t.Context(), box, tool.Name)
		if !regexp.MustCompile("^"+want[own]+"$").MatchString(tool.Name) || len(tool.Name) > 64 || tool.NeedsApproval == (own == "她") {
			t.Errorf("%q is shown as %q, and needs approval: %v", own, tool.Name, tool.NeedsApproval)
		}
		if !strings.HasPrefix(own, long) {
			expect(t, tool.Description, own)
		}
		delete(want, own)
	}
	if len(want) > 0 {
		t.Errorf("no name leads to %q", want)
	}
}

// awaitFurther waits until the tools after those of the start are as wanted.
func awaitFurther(t *testing.T, box *mcp.Toolbox, want ...string) {
	t.Helper()
	eventually(t, fmt.Sprint("the further tools are ", want), func() bool {
		return slices.Equal(names(box.Current()), append(names(box.Tools), want...))
	})
}

func TestChangedListIsFollowed(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]mcp.Server{
		"older stdio": unrulyStdio("s", ""), "newer stdio": unrulyStdio("s", "newer"),
		"older HTTP": unrulyHTTP(t, sharedServer(true), nil, nil),
		"newer HTTP": unrulyHTTP(t, sharedServer(false), &sdk.StreamableHTTPOptions{Stateless: true}, nil),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := start(t, server)
			for _, step := range [][]string{{"b"}, {"b", "a"}, {"a"}, {"b", "a"}} { // The server sorts them.
				callWith(t.Context(), box, "set", map[string]any{"names": step})
				awaitFurther(t, box, step...)
			}
			expect(t, call(t.Context(), box, "a"), "ran a")
			if server.Command != "" {
				call(t.Context(), box, "exit")
				call(t.Context(), box, "waiting")
				awaitFurther(t, box)
			}
		})
	}
}

func TestResultWaitsForTheToolsThatItsCallBrought(t *testing.T) {
	t.Parallel()
	var unlocked atomic.Bool
	box := start(t, unrulyHTTP(t, sharedServer(true), nil, func(w http.ResponseWriter, r *http.Request, body []byte) bool {
		if _, bad := faultIn(body); bad {
			unlocked.Store(true)
		}
		if !unlocked.Load() || gjson.GetBytes(body, "method").Str != "tools/list" {
			return false
		}
		fault{Body: `{"jsonrpc":"2.0","id":$ID,"result":{"tools":[{"name":"new"},{"name":"new"}]}}`}.write(w, body)
		return true
	}))
	callWith(t.Context(), box, "bad", fault{Type: jsonType, Body: `[{"jsonrpc":"2.0","method":"notifications/tools/list_changed"},` + textFirst + "]"})
	if got := names(box.Current()); !slices.Equal(got, []string{"new"}) {
		t.Errorf("got %q", got)
	}
}

func TestChangedListMovesNoNameOrAllowance(t *testing.T) {
	t.Parallel()
	first, second := unrulyStdio("one", ""), unrulyStdio("two", "")
	first.Allow = []string{"read.file"}
	box := start(t, first, second)
	set := func(server string, names ...string) {
		callWith(t.Context(), box, server+"__set", map[string]any{"names": names})
	}
	set("one", "read.file")
	awaitFurther(t, box, "read_file")
	set("one", "read_file")
	awaitFurther(t, box, "one__read_file")
	set("two", "read.file")
	awaitFurther(t, box, "one__read_file", "two__read_file")
	set("one", "read.file", "read_file")
	awaitFurther(t, box, "read_file", "one__read_file", "two__read_file")
	for i, want := range []string{"one ran read.file", "one ran read_file", "two ran read.file"} {
		tool := box.Current()[len(box.Tools)+i]
		if got := call(t.Context(), box, tool.Name); got != want || tool.NeedsApproval != (i > 0) {
			t.Errorf("%s gives %q, and needs approval: %v", tool.Name, got, tool.NeedsApproval)
		}
	}
}

func TestRedirectIsFollowedOnlyOnTheSameServer(t *testing.T) {
	t.Parallel()
	other := unrulyHTTP(t, sharedServer(true), nil, func(http.ResponseWriter, *http.Request, []byte) bool {
		t.Error("another server got our headers")
		return false
	})
	server := unrulyHTTP(t, sharedServer(true), nil, func(w http.ResponseWriter, r *http.Request, _ []byte) bool {
		to := map[string]string{"/mcp": "/mcp/", "/away": other.URL}[r.URL.Path]
		if to != "" {
			http.Redirect(w, r, to, http.StatusTemporaryRedirect)
		}
		return to != ""
	})
	expect(t, call(t.Context(), start(t, mcp.Server{URL: server.URL + "/mcp"}), "waiting"), "0")
	_, err := mcp.Start(t.Context(), []mcp.Server{{URL: server.URL + "/away"}}, mcp.Options{})
	expect(t, fmt.Sprint(err), "status 307")
}
