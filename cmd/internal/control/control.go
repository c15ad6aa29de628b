package control

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/rs/zerolog"
)

// Socket is the name of the socket in a store's directory.
const Socket = "control.sock"

const checkpointsDir = "checkpoints"

// loan is the server's answer to a connection. After it the server echoes what it reads.
type loan struct {
	Checkpoint string `json:"checkpoint,omitempty"` // its name in checkpointsDir
	Error      string `json:"error,omitempty"`
}

// Serve lends checkpoints of the store in dir until stop is called.
func Serve(dir string, store *embedded.Store, log zerolog.Logger) (stop func(), err error) {
	socket, checkpoints := filepath.Join(dir, Socket), filepath.Join(dir, checkpointsDir)
	clean := func() error { return errors.Join(os.RemoveAll(socket), os.RemoveAll(checkpoints)) }
	if err := clean(); err != nil {
		return nil, fmt.Errorf("clearing what the last server left in its store: %w", err)
	}
	listener, err := atSocket(socket, func(addr *net.UnixAddr) (*net.UnixListener, error) { return net.ListenUnix("unix", addr) })
	if err != nil {
		// Some file systems hold no sockets, and serving needs none.
		log.Warn().Err(err).Msg("no control socket; export and backup will work only while this server is stopped")
		return func() {}, nil
	}
	listener.SetUnlinkOnClose(false)
	_ = os.Chmod(socket, 0o600) // where sockets have no mode, the owner-only directory guards it alone
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for ctx.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				serving.Go(func() { lend(ctx, conn, store, checkpoints) })
			} else if !errors.Is(err, net.ErrClosed) {
				time.Sleep(100 * time.Millisecond) // out of file descriptors, for now
			}
		}
	})
	return func() {
		cancel()
		_ = listener.Close()
		serving.Wait()
		_ = clean() // or the next start will
	}, nil
}

func lend(ctx context.Context, conn net.Conn, store *embedded.Store, checkpoints string) {
	answer := loan{Checkpoint: rand.Text()}
	dir := filepath.Join(checkpoints, answer.Checkpoint)
	defer os.RemoveAll(dir) // only after the connection is closed, which tells the borrower
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := store.Checkpoint(dir); err != nil {
		answer = loan{Error: err.Error()}
	}
	if json.NewEncoder(conn).Encode(answer) == nil {
		_, _ = io.Copy(conn, conn)
	}
}

// Borrow calls read with the directory of a checkpoint, from the server whose store is in dir.
func Borrow(ctx context.Context, dir string, read func(checkpoint string) error) error {
	conn, err := atSocket(filepath.Join(dir, Socket), func(addr *net.UnixAddr) (*net.UnixConn, error) { return net.DialUnix("unix", nil, addr) })
	if err != nil {
		return fmt.Errorf("store %s is in use, but no server answers there (%w); wait for the other command, or stop the server", dir, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	errLeft := errors.New("the server stopped while its store was being read; run the command again")
	var answer loan
	answers := json.NewDecoder(conn)
	if answers.Decode(&answer) != nil {
		return errLeft
	} else if answer.Error != "" {
		return fmt.Errorf("the server made no checkpoint: %s", answer.Error)
	}
	err = read(filepath.Join(dir, checkpointsDir, filepath.Base(answer.Checkpoint)))
	// An echo shows that no file of the checkpoint was removed under the reader.
	if json.NewEncoder(conn).Encode(answer) != nil || answers.Decode(&answer) != nil {
		return errLeft
	}
	return err
}

// atSocket opens the socket at path. An address holds about 100 bytes, so a longer
// path is reached through a temporary link to its directory.
func atSocket[T any](path string, open func(*net.UnixAddr) (T, error)) (opened T, err error) {
	const maxAddress = 100
	if path, err = filepath.Abs(path); err != nil { // a leading @ would name an abstract socket, open to all
		return opened, err
	}
	if len(path) > maxAddress {
		scratch, err := os.MkdirTemp("", "holdfast")
		if err != nil {
			return opened, err
		}
		defer os.RemoveAll(scratch)
		if err := os.Symlink(filepath.Dir(path), filepath.Join(scratch, "s")); err != nil {
			return opened, err
		}
		path = filepath.Join(scratch, "s", filepath.Base(path))
	}
	return open(&net.UnixAddr{Net: "unix", Name: path})
}
