//go:build install

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

const modulePath = "github.com/holdfast-gateway/holdfast"

// shell runs a script in dir, with this repository standing in for the module's home.
func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "ROOT="+testkit.Root(), "GOBIN="+dir, "CGO_ENABLED=0", "GOFLAGS=-buildvcs=auto", "GOPRIVATE="+modulePath,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+testkit.Root()+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, output)
	return strings.TrimSpace(string(output))
}

func headCommit(t *testing.T) string {
	return shell(t, testkit.Root(), "git rev-parse --short=12 HEAD")
}

func TestEachInstallGivesTheWholeProduct(t *testing.T) {
	for name, script := range map[string]string{
		"from git":        "go install " + modulePath + "/cmd/holdfast@" + headCommit(t),
		"from a checkout": `git clone -q "$ROOT" clone && cd clone && go install ./cmd/holdfast`,
		"from an archive": fmt.Sprintf(`(cd "$ROOT/dist" && shasum -a 256 -c SHA256SUMS) && tar -xzf "$ROOT/dist/holdfast-%s-%s.tar.gz" --strip-components=1`,
			goruntime.GOOS, goruntime.GOARCH),
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			shell(t, dir, script)
			require.Contains(t, shell(t, dir, "./holdfast version"), headCommit(t))
			t.Setenv("HOLDFAST_TEST_BINARY", filepath.Join(dir, "holdfast"))
			t.Chdir(dir)
			server := testkit.Serve(t, nil)
			status, script := server.Do("GET", "/console.js", "")
			require.Equal(t, http.StatusOK, status)
			require.Contains(t, script, "read_file")
			playReadmeSession(t, server.URL)
		})
	}
}

// requireHead makes the Go files in dir a module of their own, which requires this one as it is committed.
func requireHead(t *testing.T, dir string) {
	shell(t, dir, "go mod init example.com/app && go get "+modulePath+"@"+headCommit(t)+" && go mod tidy")
}

// eachExample tests an example as it is now and as it was released, both on this version of the module.
func eachExample(t *testing.T, name string, test func(t *testing.T, url string)) {
	for _, commit := range []string{"HEAD", releaseCommit} {
		t.Run(commit, func(t *testing.T) { test(t, startExample(t, commit, name)) })
	}
}

// startExample builds a commit's example outside the checkout, and runs it.
func startExample(t *testing.T, commit, name string) (url string) {
	dir := t.TempDir()
	shell(t, dir, `git -C "$ROOT" show `+commit+":cmd/examples/"+name+"/main.go > main.go")
	requireHead(t, dir)
	shell(t, dir, "go build -o app .")
	require.NotRegexp(t, "opentelemetry|golang-jwt|openai|anthropic|pgx", shell(t, dir, "go version -m app"))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	app := exec.CommandContext(t.Context(), "./app", "-listen", free.Addr().String())
	app.Dir = dir
	require.NoError(t, app.Start())
	t.Cleanup(func() { _ = app.Wait() })
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", free.Addr().String())
		return err == nil && conn.Close() == nil
	}, testkit.Patience, 20*time.Millisecond)
	return "http://" + free.Addr().String()
}

func TestInstalledAsALibraryItRunsAnOwnAgentAndTool(t *testing.T) {
	eachExample(t, "agent", func(t *testing.T, url string) {
		socket := testkit.Dial(t, url+"/ws", nil)
		socket.Do(promptOf("a", "r1", "quiet"))
		asked := rtest.All(socket.Until(rtest.Is(protocol.ApprovalRequested)), protocol.ApprovalRequested)[0]
		socket.Do(protocol.Frame{Type: protocol.Approve, SessionID: "a", ApprovalID: asked.ApprovalID, Approved: new(true)})
		require.Equal(t, `The tool said: "QUIET"`, rtest.Text(socket.Until(rtest.Ended("r1"))))
	})
}

func TestInstalledAsALibraryItServesUnderAPathWithAnOwnLogin(t *testing.T) {
	eachExample(t, "embed", func(t *testing.T, url string) {
		require.Equal(t, protocol.Unauthorized, testkit.Dial(t, url+"/chat/ws", nil).Ask(promptOf("a", "r1", "hi")).Code)
		jar, _ := cookiejar.New(nil)
		browser := &http.Client{Jar: jar}
		page, err := browser.Get(url + "/login?name=first")
		require.NoError(t, err)
		require.NoError(t, page.Body.Close())
		require.Equal(t, []any{"/chat/", http.StatusOK}, []any{page.Request.URL.Path, page.StatusCode})
		socket := testkit.Dial(t, url+"/chat/ws", &websocket.DialOptions{HTTPClient: browser})
		socket.Do(promptOf("a", "r1", "hi"))
		require.Equal(t, "Hello, first. You said: hi", rtest.Text(socket.Until(rtest.Ended("r1"))))
	})
}
