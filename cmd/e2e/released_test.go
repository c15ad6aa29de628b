//go:build install

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

// releaseCommit is the last release. Programs that follow its docs must keep working.
const releaseCommit = "ac8e117"

// The released client's own tests play it over each link, and its example pages in Chromium.
func TestInstalledServerServesTheReleasedClientAndItsExamples(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HOLDFAST_TEST_BINARY", filepath.Join(dir, "holdfast"))
	t.Setenv("NO_COLOR", "1")
	shell(t, dir, "go install "+modulePath+"/cmd/holdfast@"+headCommit(t))
	report := shell(t, dir, `git -C "$ROOT" archive `+releaseCommit+` clientjs protocol/vectors | tar -x
		cd clientjs && npm ci --no-audit --no-fund --loglevel=error && npm run build:lib
		npx vitest run test/session test/ai-sdk test/outbox test/repair test/browser/examples`)
	require.Contains(t, report, "Test Files  5 passed (5)")
}

// snippetProgram gives the snippets of the released docs the names that they take for granted.
const snippetProgram = `package app

import (
	"context"
	"net/http"
	"time"

	"%[1]s/gateway"
	"%[1]s/runtime"
	"%[1]s/runtime/store/embedded"
)

func embedding(agent runtime.Agent, tools []runtime.Tool, authenticate gateway.Authenticator, router *http.ServeMux) error {
%[2]s
	return err
}

func agents(store runtime.Store) (*runtime.Runtime, error) {
%[3]s
	return rt, err
}
`

func TestInstalledAsALibraryItCompilesTheReleasedDocs(t *testing.T) {
	dir := t.TempDir()
	snippet := func(page string) string {
		found := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(shell(t, dir, `git -C "$ROOT" show `+releaseCommit+":docs/"+page), -1)
		require.Len(t, found, 1, page)
		return found[0][1]
	}
	program := fmt.Sprintf(snippetProgram, modulePath, snippet("embedding.md"), snippet("agents.md"))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "app.go"), []byte(program), 0o600))
	shell(t, dir, `git -C "$ROOT" archive `+releaseCommit+" runtime/example_test.go gateway/example_test.go | tar -x")
	// The changelog's upgrade step for a runtime.Command.
	shell(t, dir, `sed -E -i.old 's/Frame: (protocol.Frame[{].*[}]),/Body: \1.Command(),/' runtime/example_test.go`)
	requireHead(t, dir)
	shell(t, dir, "go test ./...")
}
