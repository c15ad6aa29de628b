package runtime

import (
	"context"
	"io"

	"github.com/holdfast-gateway/holdfast/runtime/internal/archive"
)

// Transfer says what [Export], [Import] or [Interrupt] did.
type Transfer = archive.Transfer

// Export writes sessions as JSON Lines, as they were at one instant, with the
// agent's private data. only names a session, or with no ID a space; the zero Key
// names all. It fails if a session or a space that is named does not exist.
//
// Unfinished runs end as "interrupted" in what is written. The store is only read,
// and runtimes may use it meanwhile. A damaged session is counted in
// [Transfer].Failed and marked so that [Import] leaves it out, and the others go on.
func Export(ctx context.Context, db Store, w io.Writer, only Key) (Transfer, error) {
	return archive.Export(ctx, db, w, only)
}

// ExportForUser is like [Export], but leaves out what users never see: the agent's
// private data, and the thread by which its upstream knows a session.
func ExportForUser(ctx context.Context, db Store, w io.Writer, only Key) (Transfer, error) {
	return archive.ExportForUser(ctx, db, w, only)
}

// Import adds the sessions of an [Export] to a store, with their seq and time. It
// never changes a session that exists, and each one appears whole or not at all, so
// it can be run again. Runtimes may use the store meanwhile only if it is a [SharedStore].
//
// Input that is not a whole export gives an error with the number of the line. The
// sessions that ended before that line stay. Several exports may follow each other.
func Import(ctx context.Context, db Store, r io.Reader) (Transfer, error) {
	return archive.Import(ctx, db, r)
}

// Interrupt ends each unfinished run of a store with run.failed and the code
// "interrupted". It is for a copy, whose runs may go on in the original, and which
// no runtime has open. It executes no agent and no tool, and drops the webhooks
// that wait, which are the original's to send.
func Interrupt(ctx context.Context, db Store) (Transfer, error) {
	return archive.Interrupt(ctx, db)
}

// Relabel gives each session what format 1 lacks for the filters: its last run, and its labels. It is for
// a store that no runtime has open. It rewrites no log, is safe to repeat, and passes over damage.
func Relabel(ctx context.Context, db Store) error {
	return archive.Relabel(ctx, db)
}
