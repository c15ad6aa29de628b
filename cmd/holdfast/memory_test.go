package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAHeapThatIsLargeWithBuffersIsCollectedSooner(t *testing.T) {
	for name, c := range map[string]struct{ liveMiB, scannedMiB, percent uint64 }{
		"at the start":        {0, 0, 200},
		"a quiet server":      {40, 2, 200},
		"thousands of runs":   {300, 80, 200},
		"full store buffers":  {160, 4, 25},
		"a thousand runs":     {100, 12, 75},
		"large events on top": {400, 4, 25},
	} {
		require.Equal(t, c.percent, percentFor(c.liveMiB<<20, c.scannedMiB<<20), name)
	}
}
