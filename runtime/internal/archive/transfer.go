package archive

import (
	"encoding/json"
	"fmt"

	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Transfer says what [Export], [Import] or [Interrupt] did.
type Transfer struct {
	// Sessions and Events count what was written.
	Sessions, Events int64
	// Interrupted counts the unfinished runs that were ended in the copy.
	Interrupted int64
	// Present counts the sessions that an import found in the store already.
	Present int64
	// Failed counts the sessions that were left out, while the others went on.
	Failed int64
	// Failures names the first hundred of those, each with its reason.
	Failures []error
}

func (t *Transfer) leaveOut(key store.Key, err error) {
	t.Failed++
	if len(t.Failures) < 100 {
		t.Failures = append(t.Failures, fmt.Errorf("%s: %w", describe(key), err))
	}
}

func describe(k store.Key) string { return fmt.Sprintf("session %q in space %q", k.ID, k.Space) }

// The lines of an export that are not events, by their field "holdfast". An export is
//
//	export (session event... entry... (file piece...)... session.end)... export.end
const (
	lineExport     = "export"
	lineSession    = "session"
	lineEntry      = "entry"
	lineFile       = "file"
	linePiece      = "piece"
	lineSessionEnd = "session.end"
	lineExportEnd  = "export.end"
)

// marker is a line of an export that is not an event. Its kind says which fields count.
type marker struct {
	Kind   string `json:"holdfast"`
	Format int    `json:"format,omitempty"`

	Space        string            `json:"space,omitempty"`
	SessionID    string            `json:"sessionId,omitempty"`
	Title        string            `json:"title,omitempty"`
	Renamed      bool              `json:"renamed,omitempty"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	Unlisted     bool              `json:"unlisted,omitempty"`
	Thread       string            `json:"thread,omitempty"`
	ThreadNumber int               `json:"threadNumber,omitempty"`
	UpdatedAt    int64             `json:"updatedAt,omitempty"`
	Origin       machine.Origin    `json:"origin,omitzero"`
	IDBase       int64             `json:"idBase,omitempty"`
	Floor        int64             `json:"floor,omitempty"`
	FloorTime    int64             `json:"floorTime,omitempty"`
	Head         *int64            `json:"head,omitempty"`

	Name  string          `json:"name,omitempty"`
	Seq   *int64          `json:"seq,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`

	File *machine.FileEntry `json:"file,omitempty"`
	Data []byte             `json:"data,omitempty"`

	// The counts show a line that has gone missing.
	Entries  *int64 `json:"entries,omitempty"`
	Files    int64  `json:"files,omitempty"`
	Sessions *int64 `json:"sessions,omitempty"`
	// Damaged ends a session that could not be read in full. It is not imported.
	Damaged bool `json:"damaged,omitempty"`
}
