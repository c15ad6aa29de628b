package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/cmd/internal/flap"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// flapCmd reads its variables as HOLDFAST_FLAP_*, wherever serve has a flag of the
// same name: a demo instance must never open the store of a real one by accident.
type flapCmd struct {
	URL        []string `help:"A server to test, such as ws://127.0.0.1:8080/ws. Repeat it for instances that share a store. With none, flap starts its own."`
	MetricsURL []string `help:"Where a server of --url serves its metrics, for --watch. Repeatable."`

	Clients  int           `default:"100" help:"Clients at once."`
	Sessions int           `help:"Sessions at once. The default is one for each three clients."`
	Prompts  int           `default:"20" help:"Prompts in a session before it is audited and replaced."`
	Lifetime time.Duration `default:"1s" help:"Mean time until a client drops its link."`
	Think    time.Duration `default:"500ms" help:"Mean time between a client's commands."`
	Seed     uint64        `help:"Seed of the clients' choices and of the faults. The default is random."`

	Duration time.Duration `help:"Run for this long. The default is 30s, unless --drops or --kills is given."`
	Drops    int64         `help:"Run until this many links were dropped."`
	Kills    int64         `help:"Run until this many kills. Implies --kill."`
	Patience time.Duration `default:"1m" help:"Fail when a run, or the whole server, makes no progress for this long."`

	Kill       bool          `group:"Own instances" help:"Kill an instance with SIGKILL, and start it again."`
	Pause      bool          `group:"Own instances" help:"Pause an instance with SIGSTOP, past its lease."`
	Roll       bool          `group:"Own instances" help:"Restart each instance in turn, with SIGTERM."`
	FaultEvery time.Duration `group:"Own instances" default:"3s" help:"Mean time between those faults."`
	Instances  int           `group:"Own instances" default:"1" help:"How many to start. More than one needs PostgreSQL."`
	Store      string        `group:"Own instances" env:"HOLDFAST_FLAP_STORE" help:"The postgres:// URL of a database that no other server uses. The default is a temporary directory."`
	Lease      time.Duration `group:"Own instances" env:"HOLDFAST_FLAP_LEASE" default:"2s" help:"Their --lease."`
	Drain      time.Duration `group:"Own instances" env:"HOLDFAST_FLAP_DRAIN" default:"1s" help:"Their --drain."`

	Watch time.Duration `help:"Sample memory, goroutines and file descriptors this often."`
	Keep  bool          `help:"Keep the sessions, and the store and logs of own instances."`
	JSON  bool          `name:"json" help:"Print the report as JSON."`
}

// Help is the text under flap's usage line.
func (*flapCmd) Help() string {
	return "The server's agent must be the demo. If it needs a token, set HOLDFAST_TOKEN to one, or to several with commas between them."
}

// Run runs flap, prints its report, and fails unless that is clean.
func (c *flapCmd) Run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	config, err := c.config()
	if err != nil {
		return err
	}
	var clearProgress func()
	config.Progress, clearProgress = flapProgress()
	report, err := flap.Run(ctx, config)
	clearProgress()
	if report == nil {
		return err
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted before the final audit")
	} else if report.Violation != nil {
		err = fmt.Errorf("with --seed %d: invariant %q is broken; the report has the evidence", config.Seed, report.Violation.Invariant)
	} else if err != nil {
		err = fmt.Errorf("with --seed %d: %w", config.Seed, err)
	}
	if c.JSON {
		return errors.Join(err, json.NewEncoder(os.Stdout).Encode(report))
	}
	return errors.Join(err, report.Print(os.Stdout))
}

func (c *flapCmd) check() error {
	own := c.Kill || c.Kills > 0 || c.Pause || c.Roll || c.Instances != 1 || c.Store != ""
	postgres := strings.HasPrefix(c.Store, "postgres://") || strings.HasPrefix(c.Store, "postgresql://")
	switch {
	case min(c.Clients, c.Prompts, c.Instances) < 1 || c.Clients > 100_000 || c.Instances > 100:
		return errors.New("--clients must be from 1 to 100000, --instances from 1 to 100, and --prompts at least 1")
	case c.Sessions < 0 || c.Sessions > c.Clients:
		return errors.New("--sessions must be from 1 to --clients")
	case min(c.Lifetime, c.Think, c.Patience, c.FaultEvery, c.Lease) <= 0:
		return errors.New("--lifetime, --think, --patience, --fault-every and --lease must be more than 0")
	case min(c.Duration, c.Drain, c.Watch) < 0 || min(c.Drops, c.Kills) < 0:
		return errors.New("--duration, --drain, --watch, --drops and --kills cannot be negative")
	case c.Patience <= 4*c.Think:
		return errors.New("--patience must be more than four times --think")
	case len(c.URL) > 0 && own:
		return errors.New("--kill, --pause, --roll, --instances and --store are for servers that flap starts; leave them out, or --url")
	case len(c.URL) == 0 && len(c.MetricsURL) > 0 || len(c.URL) > 0 && (c.Watch > 0) != (len(c.MetricsURL) > 0):
		return errors.New("to watch a server of your own, give --url, --metrics-url and --watch together")
	case (c.Instances > 1 || c.Store != "") && !postgres:
		return errors.New("--instances and --store need a postgres:// URL; set HOLDFAST_FLAP_STORE to that of a spare database")
	case (c.Pause || c.Roll) && !instance.Signals:
		return errors.New("--pause and --roll need Unix signals; use --kill")
	}
	return nil
}

func (c *flapCmd) config() (config flap.Config, err error) {
	config = flap.Config{
		MetricsURLs: c.MetricsURL, Tokens: strings.Fields(strings.ReplaceAll(os.Getenv("HOLDFAST_TOKEN"), ",", " ")),
		Store: c.Store, Instances: c.Instances, Lease: c.Lease, Drain: c.Drain, FaultEvery: c.FaultEvery,
		Seed: cmp.Or(c.Seed, 1+rand.Uint64N(1e9)), Clients: c.Clients, Sessions: cmp.Or(c.Sessions, (c.Clients+2)/3),
		Prompts: c.Prompts, Lifetime: c.Lifetime, Think: c.Think,
		Duration: c.Duration, Drops: c.Drops, Kills: c.Kills, Patience: c.Patience, Watch: c.Watch, Keep: c.Keep,
	}
	if c.Duration == 0 && c.Drops == 0 && c.Kills == 0 {
		config.Duration = 30 * time.Second
	}
	for i, wanted := range []bool{c.Kill || c.Kills > 0, c.Pause, c.Roll} {
		if wanted {
			config.Faults = append(config.Faults, []flap.Fault{flap.Kill, flap.Pause, flap.Roll}[i])
		}
	}
	for _, address := range c.URL {
		url, err := client.BaseURL(address)
		if err != nil {
			return config, fmt.Errorf("--url: %w", err)
		}
		config.URLs = append(config.URLs, url)
	}
	config.Program, err = os.Executable()
	return config, err
}

// flapProgress draws a bar on a terminal. Elsewhere it writes a line at each tenth.
func flapProgress() (show func(done float64, status string), end func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		tenths := 0
		return func(done float64, status string) {
			if now := int(done * 10); now > tenths {
				tenths = now
				fmt.Fprintf(os.Stderr, "%3d%% %s\n", now*10, status)
			}
		}, func() {}
	}
	bar := progressbar.NewOptions(1000, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(20))
	return func(done float64, status string) {
		bar.Describe(status)
		_ = bar.Set(min(int(done*1000), 999)) // the last audits are still to come
	}, func() { _ = bar.Clear() }
}
