//go:build unix

package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit/ownagent"
	"github.com/stretchr/testify/require"
)

func TestAnAISDKRouteSurvives(t *testing.T) {
	t.Parallel()
	for version, source := range map[string]string{"7": "examples/ai-sdk-route/serve.ts", "6": "test/support/route-v6.js"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			client, bundle := filepath.Join(testkit.Root(), "clientjs"), filepath.Join(t.TempDir(), "route.cjs")
			build := exec.Command(filepath.Join(client, "node_modules/.bin/esbuild"), source, "--bundle", "--platform=node", "--outfile="+bundle)
			build.Dir = client
			output, err := build.CombinedOutput()
			require.NoError(t, err, "%s", output)
			ownagent.Check(t, ownagent.Agent{Kind: "ai-sdk", Path: "/api/chat", Args: []string{"node", bundle}})
		})
	}
}
