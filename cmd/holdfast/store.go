package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/control"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/rs/zerolog"
)

type storeFlag struct {
	Store string `default:"./holdfast-data" help:"A directory, memory, or a postgres:// URL. Pass a URL that has a password as HOLDFAST_STORE."`
}

type storeOptions struct {
	log      zerolog.Logger
	lease    time.Duration
	readOnly bool
}

func (f storeFlag) isPostgres() bool {
	return strings.HasPrefix(f.Store, "postgres://") || strings.HasPrefix(f.Store, "postgresql://")
}

func (f storeFlag) isMemory() bool { return f.Store == "memory" }

func (f storeFlag) openStore(ctx context.Context, opts storeOptions) (runtime.Store, error) {
	switch {
	case f.isPostgres():
		return postgres.Open(ctx, f.Store, postgres.Options{Lease: opts.lease, Log: opts.log, ReadOnly: opts.readOnly})
	case f.isMemory():
		return embedded.OpenMemory()
	case f.Store == "" || strings.Contains(f.Store, "://") || strings.Contains(f.Store, "password="):
		// The value may hold a password, so it is neither shown nor made a directory.
		return nil, errors.New("--store must be a directory, memory, or a postgres:// URL")
	}
	return embedded.Open(f.Store, embedded.Options{Log: opts.log, ReadOnly: opts.readOnly})
}

// readStore calls read with the store, open for reading, whether or not a server
// uses it. For an embedded store, dir holds its files, which do not change meanwhile.
func (f storeFlag) readStore(ctx context.Context, read func(store runtime.Store, dir string) error) error {
	if f.isMemory() {
		return errMemoryStore
	}
	readAt := func(at string) error {
		store, err := storeFlag{Store: at}.openStore(ctx, storeOptions{readOnly: true})
		if err != nil {
			return err
		}
		defer store.Close()
		return read(store, at)
	}
	if err := readAt(f.Store); !errors.Is(err, embedded.ErrInUse) {
		return err
	}
	return control.Borrow(ctx, f.Store, readAt)
}
