package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAHeapIsCollectedSoonerWhereThatCostsLittle(t *testing.T) {
	for name, c := range map[string]struct{ liveMiB, scannedMiB, rateMiB, percent uint64 }{
		"at the start":                    {0, 0, 0, 1200},
		"a hundred runs that stream":      {12, 3, 2, 300},
		"a quiet server":                  {40, 2, 0, 200},
		"a wave of reconnects":            {300, 80, 200, 200},
		"full store buffers":              {160, 4, 500, 20},
		"a thousand runs that start":      {100, 12, 100, 90},
		"a thousand runs that stream":     {60, 24, 1, 40},
		"five thousand runs that stream":  {200, 60, 8, 200},
		"large events, and little beside": {400, 4, 500, 10},
	} {
		require.Equal(t, c.percent, percentFor(c.liveMiB<<20, c.scannedMiB<<20, c.rateMiB<<20), name)
	}
}
