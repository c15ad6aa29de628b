// Command holdfast is a WebSocket gateway that owns an AI agent's runs.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

// The exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
	exitSignal  = 128 // plus the signal's number
)

type cli struct {
	Serve   serveCmd    `cmd:"" help:"Run the gateway."`
	Flap    flapCmd     `cmd:"" help:"Check that runs survive flapping connections and kills."`
	Access  accessCmds  `embed:""`
	Archive archiveCmds `embed:""`
	Version versionCmd  `cmd:"" help:"Print the version."`
}

func newParser(ctx context.Context, commands *cli) *kong.Kong {
	return kong.Must(commands,
		kong.Name("holdfast"),
		kong.Description("A WebSocket gateway that owns an AI agent's runs, so an answer survives a closed tab, "+
			"a flapping network and a killed server. Start with: holdfast serve"),
		kong.DefaultEnvars("HOLDFAST"),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
		serveDefaults(),
	)
}

func main() {
	args := os.Args[1:]
	if len(args) == 0 || args[0] == "help" {
		args = append(args[min(len(args), 1):], "--help")
	} else if args[0] == "--version" {
		args = []string{"version"}
	}
	command, err := newParser(untilSignal(), &cli{}).Parse(args)
	if err != nil {
		help := "holdfast"
		if parse, ok := errors.AsType[*kong.ParseError](err); ok && parse.Context != nil && parse.Context.Selected() != nil {
			help += " " + parse.Context.Selected().Name
		}
		fail(exitUsage, fmt.Errorf("%w; see %s --help", err, help))
	}
	if err := command.Run(); err != nil {
		fail(exitFailure, err)
	}
}

func fail(code int, err error) {
	time.AfterFunc(time.Second, func() { os.Exit(code) }) // in case standard error is blocked
	fmt.Fprintln(os.Stderr, "holdfast:", strings.Join(strings.Fields(err.Error()), " "))
	os.Exit(code)
}

// untilSignal gives a context that the first SIGINT or SIGTERM ends. The second stops the process at once.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		number, _ := (<-signals).(syscall.Signal)
		fail(exitSignal+int(number), errors.New("stopped by a second signal"))
	}()
	return ctx
}
