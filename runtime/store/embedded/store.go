// Package embedded is the default store: a Pebble database in a directory that
// one process owns, or the same in memory.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/rs/zerolog"

	"github.com/holdfast-gateway/holdfast/runtime/internal/archive"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// ErrInUse says that another process has the store open.
var ErrInUse = errors.New("in use by another process")

// Options configures [Open]. The zero value is right for a server.
type Options struct {
	// FS replaces the operating system's file system.
	FS vfs.FS
	// Log hears of damaged files and of background work that failed.
	Log zerolog.Logger
	// Fatal is called once, when a write to the disk has failed and the page
	// cache can no longer be trusted. It should end the process. The default
	// prints the error and exits with status 1. If it returns, each Update fails.
	Fatal func(error)
	// ReadOnly opens a store that exists, and changes none of its data.
	ReadOnly bool
}

// Store is a [store.Store] on Pebble.
type Store struct {
	dir      directory
	opts     Options
	logQueue *logqueue.Queue
	lock     *pebble.Lock
	db       *pebble.DB

	views    views
	writer   writer
	sweeper  sweeper
	webhooks webhookQueue
	changes  changeLog
	// unflushed counts the full memtables while a flush runs.
	unflushed atomic.Int64

	failOnce  sync.Once
	failure   atomic.Pointer[error]
	closeOnce sync.Once
}

var _ store.Store = (*Store)(nil)

// OpenMemory opens a store that is gone when it is closed.
func OpenMemory() (*Store, error) {
	return Open("memory", Options{FS: vfs.NewMem()})
}

// Open opens the store in dir, and creates it if dir is missing or empty. It raises
// an older format. Only the owner can read the directory afterwards. Each error is one line.
func Open(dir string, opts Options) (*Store, error) {
	s := &Store{opts: opts, dir: directory{fs: cmp.Or(opts.FS, vfs.Default), path: dir, native: opts.FS == nil}}
	s.opts.Log, s.logQueue = logqueue.New(opts.Log)
	defer s.logQueue.Flush() // a failure to open may end the process
	fresh, err := s.dir.inspect(opts.ReadOnly)
	if err != nil {
		return nil, err
	}
	if s.lock, err = s.dir.claim(fresh, opts.ReadOnly); err != nil {
		return nil, err
	}
	if s.db, err = pebble.Open(dir, s.pebbleOptions(fresh)); err != nil {
		_ = s.lock.Close()
		if !fresh && errors.Is(err, os.ErrNotExist) {
			err = errors.Join(pebble.ErrDBDoesNotExist, err) // a file that the store had is gone
		}
		return nil, s.dir.explain(err)
	}
	s.writer.batch = s.db.NewBatch(pebble.WithMaxRetainedSizeBytes(retainedBatchBytes))
	s.views.publish(s, noTimes())
	s.webhooks.open(s.views.open[0])
	if fresh {
		if err := s.dir.finish(); err != nil {
			_ = s.Close()
			return nil, s.dir.explain(err)
		}
	}
	if !opts.ReadOnly {
		if err := s.dir.upgrade(func() error { return archive.Relabel(context.Background(), s) }); err != nil {
			_ = s.Close()
			return nil, err
		}
		s.sweeper.start(s)
	}
	return s, nil
}

const (
	memTableBytes      = 8 << 20
	cacheBytes         = 6 * memTableBytes // Pebble counts its memtables against the cache
	tableBytes         = 8 << 20           // bounds what erasing one session rewrites
	retainedBatchBytes = 4 << 20
)

func (s *Store) pebbleOptions(fresh bool) *pebble.Options {
	o := &pebble.Options{
		FS:                 guardedFS{FS: s.dir.fs, store: s},
		Lock:               s.lock,
		ReadOnly:           s.opts.ReadOnly,
		ErrorIfNotExists:   !fresh,
		FormatMajorVersion: pebble.FormatTableFormatV6,
		Logger:             pebbleLogger{s},
		EventListener: &pebble.EventListener{
			DataCorruption:  func(pebble.DataCorruptionInfo) {},
			BackgroundError: s.backgroundError,
			FlushBegin:      func(info pebble.FlushInfo) { s.unflushed.Store(int64(info.Input)) },
			WALCreated:      func(pebble.WALCreateInfo) { s.unflushed.Add(1) },
		},
		Cleaner:      deleteLogs{},
		CacheSize:    cacheBytes,
		MemTableSize: memTableBytes,
		// A flush that is slow for a moment must not stall the streams.
		MemTableStopWritesThreshold: 4,
		// Each flush has a little of every live session, so each merge rewrites the level
		// below. This merges sixteen flushes at once; more would slow reads.
		L0CompactionThreshold:      32,
		L0StopWritesThreshold:      200,
		LBaseMaxBytes:              16 * memTableBytes,
		MaxManifestFileSize:        1 << 20,
		CompactionConcurrencyRange: func() (int, int) { return 1, 2 },
	}
	for i := range o.Levels {
		o.TargetFileSizes[i] = tableBytes
		o.Levels[i].BlockSize = 16 << 10
		o.Levels[i].FilterPolicy = bloom.FilterPolicy(10)
	}
	return o
}

// fail stops the store for good.
func (s *Store) fail(cause error) {
	s.failOnce.Do(func() {
		err := fmt.Errorf("store %s: a write to the disk failed (%w); free space or repair the disk, then start again: nothing acknowledged is lost",
			s.dir.path, oneLine{cause})
		s.failure.Store(&err)
		if s.opts.Fatal != nil {
			s.opts.Fatal(err)
			return
		}
		time.AfterFunc(time.Second, func() { os.Exit(1) }) // in case standard error is blocked
		fmt.Fprintln(os.Stderr, "holdfast:", err)
		os.Exit(1)
	})
}

func (s *Store) failed() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Ping fails only after a disk error.
func (s *Store) Ping(context.Context) error { return s.failed() }

// Checkpoint makes dir, which must not exist, an owner-only copy of the store.
// The copy holds every Update that had returned, and nothing that is not
// durable here. Updates go on meanwhile. On the same file system most of the
// copy is hard links to files that never change.
func (s *Store) Checkpoint(dir string) error {
	if s.opts.ReadOnly {
		return fmt.Errorf("copy store %s: %w", s.dir.path, pebble.ErrReadOnly)
	}
	if err := s.db.Checkpoint(dir); err != nil {
		return fmt.Errorf("copy store %s to %s: %w", s.dir.path, dir, err)
	}
	// The copy may have caught a batch before its sync ended. It is no store until that has.
	s.writer.mu.Lock()
	err := s.failed()
	s.writer.mu.Unlock()
	target := s.dir
	target.path = dir
	if err == nil {
		err = target.mark()
	}
	if err == nil {
		err = target.finish()
	}
	if err != nil {
		_ = s.dir.fs.RemoveAll(dir)
		return fmt.Errorf("copy store %s to %s: %w", s.dir.path, dir, err)
	}
	return nil
}

// Close releases the directory. Calls after the first do nothing.
func (s *Store) Close() (err error) {
	s.closeOnce.Do(func() {
		s.sweeper.stop()
		s.views.close()
		if !s.opts.ReadOnly && s.failed() == nil {
			err = s.db.Flush() // so that the next start has no log to replay
		}
		err = errors.Join(err, s.writer.batch.Close(), s.db.Close(), s.lock.Close())
		s.logQueue.Flush()
	})
	return err
}
