package main

import (
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/alecthomas/kong"
	"github.com/holdfast-gateway/holdfast/cmd/internal/conns"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/rs/zerolog"
)

// limitFlags lie above what real users bring. Each one's help gives its reason.
type limitFlags struct {
	MaxPromptBytes       int           `default:"${promptBytes}" help:"A prompt's text: about 250,000 tokens."`
	MaxContextBytes      int           `default:"${contextBytes}" help:"A prompt's context: a page's state, or a document."`
	MaxFrameBytes        int           `default:"${frameBytes}" help:"A client frame or a request's body: the largest prompt, fully escaped, with its context."`
	MaxFileBytes         int           `default:"${fileBytes}" help:"One file: a phone's photo, or a long scanned document."`
	MaxSpaceFileBytes    int64         `default:"2147483648" help:"All files of one space: thousands of screenshots."`
	MaxToolOutputBytes   int           `default:"${toolOutputBytes}" help:"A tool's output, past which it is cut and marked: more would not fit a model's context."`
	MaxQueuedPrompts     int           `default:"${queuedPrompts}" help:"Prompts that wait in one session: more than a person types during an answer."`
	MaxSessionsPerSocket int           `default:"${sessionsPerSocket}" help:"Sessions that one socket follows: enough for a dashboard."`
	MaxJSONDepth         int           `default:"${jsonDepth}" name:"max-json-depth" help:"Nesting of a context or an approval's value: deeper JSON overflows other programs' parsers."`
	MaxSockets           int           `default:"${sockets}" help:"WebSockets and SSE streams on this instance: about a gigabyte when idle."`
	MaxSocketsPerUser    int           `default:"${socketsPerUser}" help:"Those of one user: many tabs on several devices."`
	MaxAnonymousSockets  int           `default:"${anonymousSockets}" help:"Sockets that have yet to authenticate: enough for a wave of reconnects."`
	MaxIdleConnections   int           `default:"10000" help:"Connections with no request in them, past which the oldest is closed: more than proxies keep."`
	MaxCommandsPerSecond int           `default:"${commandsPerSecond}" help:"Frames and requests of one user, with bursts of 20 seconds' worth, so that a full socket can resume."`
	MaxBytesPerSecond    int           `default:"${bytesPerSecond}" help:"How fast one user's input is read, with the same bursts: two of the largest prompts each second."`
	MaxMemoryPerUser     int           `default:"67108864" help:"Bytes held for one user's pages, frames and history: several of the largest events."`
	MaxRuns              int           `default:"50000" help:"Runs that execute on this instance: past what a few cores can stream."`
	MaxRunsPerUser       int           `default:"50" help:"Those of one user: bounds what one account can spend at once."`
	MaxValueBytes        int           `default:"4194304" help:"One call's arguments, custom event, plan or question from an agent: several times a model's longest answer."`
	MaxRunTextBytes      int           `default:"16777216" help:"The text and reasoning of one run: about four million tokens."`
	MaxRunDataBytes      int           `default:"67108864" help:"All else that one run's agent and tools put out, private data too: dozens of the largest results."`
	MaxSteps             int           `default:"100" help:"Model calls in one run: ends an agent that loops."`
	StepTimeout          time.Duration `default:"1h" help:"One model call: ends an agent that hangs."`
	ToolTimeout          time.Duration `default:"10m" help:"One tool call: ends a tool that hangs."`
	ApprovalTimeout      time.Duration `default:"24h" help:"How long an approval waits: overnight."`
	AuthTimeout          time.Duration `default:"${authTimeout}" help:"The time for a socket to authenticate: a slow network and a token fetch."`
	HeaderTimeout        time.Duration `default:"10s" help:"The time to send a request's headers: a slow network."`
	BodyTimeout          time.Duration `default:"${bodyTimeout}" help:"The time to send a request's body or a large frame: the largest prompt on a slow uplink."`
}

func serveDefaults() kong.Vars {
	l, g := protocol.DefaultLimits(), gateway.DefaultLimits()
	return kong.Vars{
		"promptBytes": strconv.Itoa(l.PromptBytes), "contextBytes": strconv.Itoa(l.ContextBytes),
		"frameBytes": strconv.Itoa(l.FrameBytes), "toolOutputBytes": strconv.Itoa(l.ToolOutputBytes),
		"queuedPrompts": strconv.Itoa(l.QueuedPrompts), "sessionsPerSocket": strconv.Itoa(l.SessionsPerSocket),
		"jsonDepth": strconv.Itoa(l.JSONDepth), "fileBytes": strconv.Itoa(l.FileBytes),

		"sockets": strconv.Itoa(g.Sockets), "socketsPerUser": strconv.Itoa(g.SocketsPerUser),
		"anonymousSockets": strconv.Itoa(g.AnonymousSockets), "authTimeout": g.AuthTimeout.String(),
		"commandsPerSecond": strconv.Itoa(g.CommandsPerSecond), "bytesPerSecond": strconv.Itoa(g.BytesPerSecond),
		"bodyTimeout": g.BodyTimeout.String(),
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
		SessionsPerSocket: f.MaxSessionsPerSocket, JSONDepth: f.MaxJSONDepth, FileBytes: f.MaxFileBytes,
	}
	rt.MaxSteps, rt.StepTimeout, rt.ToolTimeout, rt.ApprovalTimeout = f.MaxSteps, f.StepTimeout, f.ToolTimeout, f.ApprovalTimeout
	rt.MaxRuns, rt.MaxRunsPerUser, rt.MaxMemoryPerUser = f.MaxRuns, f.MaxRunsPerUser, f.MaxMemoryPerUser
	rt.MaxValueBytes, rt.MaxRunTextBytes, rt.MaxRunDataBytes = f.MaxValueBytes, f.MaxRunTextBytes, f.MaxRunDataBytes
	rt.MaxSpaceFileBytes = f.MaxSpaceFileBytes
	f.fitFiles(conns.FileLimit(), gw.Log)
	gw.Limits = gateway.Limits{
		Sockets: f.MaxSockets, SocketsPerUser: f.MaxSocketsPerUser, AnonymousSockets: f.MaxAnonymousSockets,
		AuthTimeout: f.AuthTimeout, CommandsPerSecond: f.MaxCommandsPerSecond, BytesPerSecond: f.MaxBytesPerSecond,
		BodyTimeout: f.BodyTimeout,
	}
}

// fitFiles lowers the limits on connections until clients cannot take the files that the store needs.
func (f *limitFlags) fitFiles(files int, log zerolog.Logger) {
	f.MaxIdleConnections = min(f.MaxIdleConnections, files/16)
	if room := files - min(files/4, 1280) - f.MaxIdleConnections; room < f.MaxSockets {
		f.MaxSockets = room
		log.Debug().Int("open_files", files).Int("max_sockets", room).Msg("the limit on open files lowers --max-sockets; ulimit -n raises it")
	}
}
