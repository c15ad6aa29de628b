package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/holdfast-gateway/holdfast/runtime"
)

type exportCmd struct {
	File      string `arg:"" help:"The file to create, or - for standard output."`
	storeFlag `embed:""`
	// Neither comes from the environment, where it would narrow an export unseen.
	Space   *string `env:"-" placeholder:"SPACE" help:"Export only this space, such as local or user:alice."`
	Session *string `env:"-" placeholder:"ID" help:"Export only this session, of --space or else of local."`
	Private bool    `env:"-" help:"Keep the agent's private data with --space or --session, to move or repair sessions. Without it, that export is one to hand to their user."`
}

func (c *exportCmd) Validate() error {
	if c.Space != nil && *c.Space == "" || c.Session != nil && *c.Session == "" {
		return errors.New("--space and --session must not be empty; leave them out to export everything")
	}
	return nil
}

func (c *exportCmd) Run(ctx context.Context) error {
	var only runtime.Key
	if c.Session != nil {
		only = runtime.Key{Space: "local", ID: *c.Session}
	}
	if c.Space != nil {
		only.Space = *c.Space
	}
	export, note := runtime.Export, ""
	if only.Space != "" && !c.Private {
		export, note = runtime.ExportForUser, ", without the agent's private data (to move sessions, add --private)"
	}
	var done runtime.Transfer
	write := func(f *os.File) error {
		return c.readStore(ctx, func(store runtime.Store, _ string) (err error) {
			progress := newProgress("Exporting", -1)
			defer progress.Finish() //nolint:errcheck // it only clears its line
			done, err = export(ctx, store, io.MultiWriter(f, progress), only)
			return err
		})
	}
	var err error
	if c.File == "-" {
		err = write(os.Stdout)
	} else {
		err = createWhole(c.File, func(path string) error { return writePrivate(path, write) })
	}
	if err != nil {
		return stopped(ctx, err)
	}
	return report(fmt.Sprintf("Exported %s with %s%s", counted(done.Sessions, "session"), counted(done.Events, "event"), note), done)
}
