package remote

import (
	"cmp"
	"encoding/json"
	"maps"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
)

// About gives a request's "holdfast" object, which a client cannot set: whose run it is, and what the hook
// gave. Its note is that of the current run, and its notes are those of all runs, by the ids of their messages.
func About(turn *runtime.Turn, runs history.Runs) map[string]any {
	metadata := map[string]string{}
	maps.Copy(metadata, turn.SessionMetadata)
	about := map[string]any{
		"user": turn.User, "space": turn.Session.Space, "sessionId": turn.Session.ID, "runId": turn.RunID,
		"claims": json.RawMessage(cmp.Or(string(turn.Claims), "{}")), "sessionMetadata": metadata,
	}
	if turn.System != "" {
		about["system"] = turn.System
	}
	if turn.AllowedTools != nil {
		about["tools"] = turn.AllowedTools
	}
	if current := runs[:1].Notes(); current != nil {
		about["note"] = strings.Join(current, "\n\n")
	}
	notes := map[string]string{}
	for _, m := range runs.Messages() {
		if m.Note != "" {
			notes[m.ID], about["notes"] = m.Note, notes
		}
	}
	return about
}
