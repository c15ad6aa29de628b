package machine

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// Erase cancels the session's runs, and removes it with its log.
type Erase struct{}

// What follows a delete belongs to another log, and so to another commit.
func (Erase) traits() Traits { return Traits{Alone: true, IgnoresState: true} }

func (Erase) apply(d *Decision) protocol.Answer {
	if d.Record.Exists() {
		d.endAll(protocol.RunCancelled, protocol.Data{}) // for the endings that the operator hears of
		d.notify(types.SessionDeleted, types.WebhookData{ThreadIDs: append([]string{}, d.State.ThreadIDs()...)})
		d.erase()
	}
	return ack()
}

// erase makes the commit remove the session. Of all that was decided, it keeps only the webhooks.
func (d *Decision) erase() {
	d.Change = store.Change{Key: d.Key, Write: store.WriteAll, Erase: d.Record.Log, Webhooks: d.Webhooks}
	d.State, d.Events, d.Missing, d.Damage = &State{}, d.Events[:0], nil, nil
}

// Edit sets a session's title and metadata. With Create it makes the session, if need be, and lists it.
type Edit struct {
	protocol.SessionEdit
	Create bool
}

func (e Edit) apply(d *Decision) protocol.Answer {
	st := d.State
	if !e.Create && !d.Record.Exists() {
		return refuse(protocol.NotFound, "there is no session %s", d.Key.ID)
	}
	if e.Title != nil && len(*e.Title) > protocol.TitleBytes {
		return refuse(protocol.TooLarge, "title is %d bytes; the limit is %d", len(*e.Title), protocol.TitleBytes)
	}
	metadata := map[string]string{}
	maps.Copy(metadata, st.Metadata)
	for key, value := range e.Metadata {
		if value == nil {
			delete(metadata, key)
		} else {
			metadata[key] = *value
		}
	}
	if err := protocol.CheckMetadata(metadata); err != nil {
		return protocol.Refusal(err)
	}
	d.create()
	d.listed = d.listed || e.Create && st.Unlisted
	st.Metadata = metadata
	if e.Title != nil {
		st.Title, st.Renamed = *e.Title, true
	}
	return ack()
}

// LastRunOf gives what a row says of a run with that terminal event.
func LastRunOf(eventType string, data protocol.Data) protocol.LastRun {
	return protocol.LastRun{RunID: data.RunID, Outcome: strings.TrimPrefix(eventType, "run."), Code: data.Code}
}

// sameRow reports whether two states have the same row, apart from its status.
func (st *State) sameRow(other *State) bool {
	return st.Title == other.Title && st.LastRun == other.LastRun && st.Unlisted == other.Unlisted &&
		st.ThreadNumber == other.ThreadNumber && maps.Equal(st.Metadata, other.Metadata)
}

// Failed is the status that a filter may name beside those of [State.Status]. It goes by the last run.
const Failed = "failed"

// Labels gives those by which the filters find the session. It is never nil.
func (st *State) Labels() []store.Label {
	labels := []store.Label{}
	if st.FileBytes > 0 {
		labels = append(labels, FilesLabel())
	}
	if st.Unlisted {
		return labels
	}
	labels = append(labels, StatusLabel(""), StatusLabel(st.Status()))
	if st.LastRun.Outcome == Failed {
		labels = append(labels, StatusLabel(Failed))
	}
	for key, value := range st.Metadata {
		if value != "" {
			labels = append(labels, MetadataLabel(key, value))
		}
	}
	return labels
}

// StatusLabel is that of the sessions with a status, or of all that are listed for "".
func StatusLabel(status string) store.Label { return labelOf("status " + status) }

// MetadataLabel is that of the sessions whose metadata has a key with that value.
func MetadataLabel(key, value string) store.Label {
	return labelOf(fmt.Sprintf("metadata %d %s%s", len(key), key, value))
}

// FilesLabel is that of the sessions that hold files, listed or not.
func FilesLabel() store.Label { return labelOf("files") }

func labelOf(name string) store.Label {
	sum := sha256.Sum256([]byte(name))
	return store.Label(sum[:])
}

// ThreadOf gives the thread of a session that begins with that log.
func ThreadOf(log store.LogID) string {
	sum := sha256.Sum256(log[:])
	return hex.EncodeToString(sum[:16])
}

// ThreadID is the id by which an upstream knows one of a session's threads. Some accept only a UUID.
func ThreadID(thread string, number int) string {
	if number > 0 {
		thread += "/" + strconv.Itoa(number)
	}
	return uuid.NewSHA1(uuid.Nil, []byte(thread)).String()
}

// ThreadIDs gives each id by which an upstream may know the session, the oldest first.
func (st *State) ThreadIDs() (ids []string) {
	for number := 0; st.Thread != "" && number <= st.ThreadNumber; number++ {
		ids = append(ids, ThreadID(st.Thread, number))
	}
	return ids
}
