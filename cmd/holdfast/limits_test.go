package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

func TestTheFlagsDefaultsAreTheLibrarysAndEachLimitIsInTheManual(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "HOLDFAST_") {
			t.Setenv(name, "")
			require.NoError(t, os.Unsetenv(name))
		}
	}
	var commands cli
	command, err := newParser(t.Context(), &commands).Parse([]string{"serve"})
	require.NoError(t, err)
	flags := commands.Serve.Limits
	rt, gw := runtime.Config{Lease: commands.Serve.Lease, HookTimeout: commands.Serve.Backend.HookTimeout}, gateway.Config{}
	commands.Serve.Limits.apply(&rt, &gw)
	gw.Limits.Sockets = flags.MaxSockets // before this machine's limit on files lowered it
	require.Equal(t, gateway.DefaultLimits(), gw.Limits)
	want := runtime.Config{AgentName: "demo"}.WithDefaults()
	rt.AgentName = want.AgentName
	require.Equal(t, want, rt)

	embedded, err := gateway.New(gateway.Config{Runtime: runtimetest.Start(t, runtime.Config{Agent: demo.Agent{}}), Insecure: true})
	require.NoError(t, err)
	defer embedded.Close()
	require.HTTPBodyContains(t, embedded.ServeHTTP, "GET", "/api/hello", nil, fmt.Sprintf(`"heartbeatMs":%d,`, commands.Serve.Heartbeat.Milliseconds()))

	manual, err := os.ReadFile("../../docs/security.md")
	require.NoError(t, err)
	for _, flag := range command.Flags() {
		if flag.Group != nil && flag.Group.Key == "Limits" {
			require.Contains(t, string(manual), "| `--"+flag.Name+"` |")
		}
	}
}

func TestClientsCannotTakeAllFiles(t *testing.T) {
	for files, spare := range map[int]int{256: 64, 1024: 256, 65536: 1280, 1 << 20: 1<<20 - 110_000} {
		f := limitFlags{MaxSockets: 100_000, MaxIdleConnections: 10_000}
		f.fitFiles(files, zerolog.Nop())
		require.Equal(t, spare, files-f.MaxSockets-f.MaxIdleConnections)
	}
}
