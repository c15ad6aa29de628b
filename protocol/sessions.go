package protocol

import (
	"encoding/json"
	"strings"
)

// Session is a row of the session list.
type Session struct {
	// Space is set in an admin's list of all spaces.
	Space     string `json:"space,omitempty"`
	SessionID string `json:"sessionId"`
	Title     string `json:"title"`
	Head      int64  `json:"head"`
	// Status is "idle", "running" or "waiting".
	Status    string            `json:"status"`
	UpdatedAt int64             `json:"updatedAt"`
	Metadata  map[string]string `json:"metadata"`
	LastRun   LastRun           `json:"lastRun,omitzero"`
	// ThreadIDs are the ids by which upstreams know the session. Only admins are given them.
	ThreadIDs []string `json:"threadIds,omitempty"`
}

// LastRun is the run of a session that ended last.
type LastRun struct {
	RunID string `json:"runId"`
	// Outcome is "completed", "cancelled" or "failed".
	Outcome string `json:"outcome"`
	Code    string `json:"code,omitempty"`
}

// SessionPage is a page of the session list, newest first.
type SessionPage struct {
	Sessions []Session `json:"sessions"`
	// Next is the cursor of the following page, if there may be one.
	Next string `json:"next,omitempty"`
}

// ListChange is a frame of a watch. One of type "session" has a session's row, or says that it
// was deleted. One of type "relist" says that changes were missed.
type ListChange struct {
	Type      string   `json:"type"`
	SessionID string   `json:"sessionId,omitempty"`
	Row       *Session `json:"row,omitempty"`
	Deleted   bool     `json:"deleted,omitempty"`
}

// The bounds of a session's metadata, which is stored with each change of its state.
const (
	// MetadataKeys bounds the keys that start with [AdminPrefix], and apart from them the others.
	MetadataKeys       = 16
	MetadataKeyBytes   = 64
	MetadataValueBytes = 256
	// AdminPrefix starts the keys that only an admin may write.
	AdminPrefix = "admin."
)

// SessionEdit is the body of a PUT or a PATCH. What is nil stays as it is.
type SessionEdit struct {
	Title *string
	// Metadata is merged into the session's. A nil value removes its key.
	Metadata map[string]*string
}

// SessionEdit reads the members as one. A null field counts as absent.
func (m Members) SessionEdit() (edit SessionEdit, err *Error) {
	for name, raw := range m {
		switch {
		case name == "title" && json.Unmarshal(raw, &edit.Title) != nil:
			return edit, Errorf(BadFrame, "title must be a string")
		case name == "metadata" && len(raw) > 2*MetadataKeys*6*(MetadataKeyBytes+MetadataValueBytes+8): // each byte escaped
			return edit, Errorf(TooLarge, "metadata is %d bytes; it holds %d keys, with values of %d bytes", len(raw), MetadataKeys, MetadataValueBytes)
		case name == "metadata" && json.Unmarshal(raw, &edit.Metadata) != nil:
			return edit, Errorf(BadFrame, "metadata must be an object whose values are strings, or null to remove a key")
		case name != "title" && name != "metadata":
			return edit, Errorf(BadFrame, "unknown field %.40q; a session takes title, metadata", name)
		}
	}
	return edit, nil
}

// CheckMetadata fails if a session's metadata is past its bounds.
func CheckMetadata(metadata map[string]string) *Error {
	admins := 0
	for key, value := range metadata {
		switch {
		case key == "":
			return Errorf(BadFrame, "a metadata key must not be empty")
		case len(key) > MetadataKeyBytes:
			return Errorf(TooLarge, "the metadata key %.40q is %d bytes; the limit is %d", key, len(key), MetadataKeyBytes)
		case len(value) > MetadataValueBytes:
			return Errorf(TooLarge, "the value of the metadata key %q is %d bytes; the limit is %d", key, len(value), MetadataValueBytes)
		case strings.HasPrefix(key, AdminPrefix):
			admins++
		}
	}
	if n := max(admins, len(metadata)-admins); n > MetadataKeys {
		return Errorf(TooLarge, "metadata would have %d keys; the limit is %d, and as many more that start with %q", n, MetadataKeys, AdminPrefix)
	}
	return nil
}
