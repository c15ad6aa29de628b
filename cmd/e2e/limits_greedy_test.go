//go:build linux

package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/greedy"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/stretchr/testify/require"
)

func TestAGreedyUserOrUpstreamLeavesTheServerSmall(t *testing.T) {
	t.Parallel()
	always := []string{"pages", "withdrawn", "text"}
	for _, c := range greedy.Cases() {
		if !slices.Contains(always, c.Name) && os.Getenv("HOLDFAST_TEST_LONG") != "1" {
			continue
		}
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			result, err := c.Play(t.Context(), instance.Serve(testkit.Binary(t), false), t.TempDir())
			require.NoError(t, err)
			require.Equal(t, c.Want, result.Outcome)
			require.Less(t, result.PeakBytes>>20, uint64(limitsMemory>>20), "MiB")
		})
	}
}
