package main

import (
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/alecthomas/kong"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// limitFlags lie above what real users bring. Each one's help gives its reason.
type limitFlags struct {
	MaxPromptBytes       int           `default:"${promptBytes}" help:"A prompt's text: about 250,000 tokens."`
	MaxContextBytes      int           `default:"${contextBytes}" help:"A prompt's context: a page's state, or a document."`
	MaxFrameBytes        int           `default:"${frameBytes}" help:"A client frame or a request's body: the largest prompt, fully escaped, with its context."`
	MaxToolOutputBytes   int           `default:"${toolOutputBytes}" help:"A tool's output, past which it is cut and marked: more would not fit a model's context."`
	MaxQueuedPrompts     int           `default:"${queuedPrompts}" help:"Prompts that wait in one session: more than a person types during an answer."`
	MaxSessionsPerSocket int           `default:"${sessionsPerSocket}" help:"Sessions that one socket follows: enough for a dashboard."`
	MaxJSONDepth         int           `default:"${jsonDepth}" name:"max-json-depth" help:"Nesting of a context or an approval's value: deeper JSON overflows other programs' parsers."`
	MaxSockets           int           `default:"100000" help:"WebSockets and SSE streams on this instance: about a gigabyte when idle."`
	MaxSocketsPerUser    int           `default:"100" help:"Those of one user: many tabs on several devices."`
	MaxAnonymousSockets  int           `default:"10000" help:"Sockets that have yet to authenticate: enough for a wave of reconnects."`
	MaxCommandsPerSecond int           `default:"100" help:"Frames and requests of one user, with bursts of 20 seconds' worth, so that a full socket can resume."`
	MaxRuns              int           `default:"50000" help:"Runs that execute on this instance: past what a few cores can stream."`
	MaxRunsPerUser       int           `default:"50" help:"Those of one user: bounds what one account can spend at once."`
	MaxSteps             int           `default:"100" help:"Model calls in one run: ends an agent that loops."`
	StepTimeout          time.Duration `default:"1h" help:"One model call: ends an agent that hangs."`
	ToolTimeout          time.Duration `default:"10m" help:"One tool call: ends a tool that hangs."`
	ApprovalTimeout      time.Duration `default:"24h" help:"How long an approval waits: overnight."`
	AuthTimeout          time.Duration `default:"10s" help:"The time for a socket to authenticate: a slow network and a token fetch."`
	HeaderTimeout        time.Duration `default:"10s" help:"The time to send a request's headers: a slow network."`
	BodyTimeout          time.Duration `default:"60s" help:"The time to send a request's body: the largest prompt on a slow uplink."`
}

func serveDefaults() kong.Vars {
	l := protocol.DefaultLimits()
	return kong.Vars{
		"promptBytes": strconv.Itoa(l.PromptBytes), "contextBytes": strconv.Itoa(l.ContextBytes),
		"frameBytes": strconv.Itoa(l.FrameBytes), "toolOutputBytes": strconv.Itoa(l.ToolOutputBytes),
		"queuedPrompts": strconv.Itoa(l.QueuedPrompts), "sessionsPerSocket": strconv.Itoa(l.SessionsPerSocket),
		"jsonDepth": strconv.Itoa(l.JSONDepth),
	}
}

// checkLimits refuses a limit of 0, which would silently mean its default.
func checkLimits(command *kong.Context) error {
	for _, flag := range command.Flags() {
		if flag.Group != nil && flag.Group.Key == "Limits" && flag.Target.Kind() != reflect.Bool && flag.Target.Int() <= 0 {
			return fmt.Errorf("--%s must be above 0", flag.Name)
		}
	}
	return nil
}

func (f *limitFlags) apply(rt *runtime.Config, gw *gateway.Config) {
	rt.Limits = protocol.Limits{
		PromptBytes: f.MaxPromptBytes, ContextBytes: f.MaxContextBytes, FrameBytes: f.MaxFrameBytes,
		ToolOutputBytes: f.MaxToolOutputBytes, QueuedPrompts: f.MaxQueuedPrompts,
		SessionsPerSocket: f.MaxSessionsPerSocket, JSONDepth: f.MaxJSONDepth,
	}
	rt.MaxSteps, rt.StepTimeout, rt.ToolTimeout, rt.ApprovalTimeout = f.MaxSteps, f.StepTimeout, f.ToolTimeout, f.ApprovalTimeout
	rt.MaxRuns = f.MaxRuns
	if gw.Auth != nil {
		rt.MaxRunsPerUser = f.MaxRunsPerUser
	}
	gw.Limits = gateway.Limits{
		Sockets: f.MaxSockets, SocketsPerUser: f.MaxSocketsPerUser, AnonymousSockets: f.MaxAnonymousSockets,
		AuthTimeout: f.AuthTimeout, CommandsPerSecond: f.MaxCommandsPerSecond, BodyTimeout: f.BodyTimeout,
	}
}
