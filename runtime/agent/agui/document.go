package agui

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/tidwall/gjson"
)

// The names of the custom events that carry the upstream's documents.
const (
	stateEvent    = "agui.state"
	activityEvent = "agui.activity"
)

const (
	// A document this small is logged after each change.
	smallDocument = 4 << 10
	// A larger one is logged this often, so that many small patches do not each cost its whole size.
	documentEvery = 250 * time.Millisecond
	// copyBytes bounds how much a patch can grow a document by copying.
	copyBytes     = 8 << 20
	emptyDocument = "{}"
)

// documents holds the upstream's state and its activities. Each is one node of a
// run, and is logged whole, so that a client that opens a window needs no earlier event.
type documents struct {
	turn *runtime.Turn
	// size is the bytes that they hold.
	size atomic.Int64

	mu         sync.Mutex
	state      *document
	activities map[string]*document
	// waiting has those with changes to log, which timer will do.
	waiting []*document
	timer   *time.Timer
}

type document struct {
	// id and activityType are an activity's.
	id, activityType string
	value            json.RawMessage
	patches          []jsonpatch.Patch
	// logged is what the log has last been given, and loggedAt when.
	logged   json.RawMessage
	loggedAt time.Time
	waiting  bool
	size     int
}

func newDocuments(turn *runtime.Turn, past *past) *documents {
	all := &documents{turn: turn, state: &document{value: past.state}, activities: map[string]*document{}}
	if string(past.state) == emptyDocument {
		all.state.logged = past.state
	}
	for _, custom := range past.customs {
		if activity := gjson.ParseBytes(custom.Value); custom.Name == activityEvent {
			id := activity.Get("id").Str
			all.activities[id] = &document{id: id, activityType: activity.Get("type").Str, value: json.RawMessage(activity.Get("content").Raw)}
		}
	}
	return all
}

func (all *documents) change(kind string, event gjson.Result) {
	all.mu.Lock()
	defer all.mu.Unlock()
	d := all.state
	if id := event.Get("messageId").Str; strings.HasPrefix(kind, "ACTIVITY") {
		switch d = all.activities[id]; {
		case d == nil && kind == "ACTIVITY_SNAPSHOT":
			d = &document{id: strings.Clone(id), value: json.RawMessage(emptyDocument)}
			all.activities[d.id] = d
		case d == nil || event.Get("replace").Type == gjson.False:
			return
		}
		d.activityType = strings.Clone(cmp.Or(event.Get("activityType").Str, d.activityType))
	}
	if strings.HasSuffix(kind, "_DELTA") {
		operations := cmp.Or(event.Get("delta").Raw, event.Get("patch").Raw)
		d.patches = append(d.patches, decodePatch(gjson.Parse(operations)))
		all.resize(d, d.size+len(operations))
	} else if value := cmp.Or(event.Get("snapshot").Raw, event.Get("content").Raw); value != "" {
		d.value, d.patches = json.RawMessage(value), nil
		all.resize(d, itemBytes+len(d.id)+len(value))
	}
	switch {
	case d.waiting:
	case len(d.value) <= smallDocument || time.Since(d.loggedAt) >= documentEvery:
		all.logLocked(d)
	default:
		if all.waiting == nil {
			all.timer = time.AfterFunc(documentEvery, all.flush)
		}
		all.waiting, d.waiting = append(all.waiting, d), true
	}
}

func (all *documents) resize(d *document, size int) {
	all.size.Add(int64(size - d.size))
	d.size = size
}

func (all *documents) flush() {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.waiting != nil {
		all.timer.Stop()
	}
	for _, d := range all.waiting {
		all.logLocked(d)
	}
	all.waiting = nil
}

// close logs the changes that wait, and gives the state.
func (all *documents) close() json.RawMessage {
	all.flush()
	return withoutConversation(all.state.value)
}

func (all *documents) logLocked(d *document) {
	d.apply(d.patches)
	d.patches, d.waiting = nil, false
	all.resize(d, itemBytes+len(d.id)+len(d.value))
	value := d.value
	if d == all.state {
		value = withoutConversation(value)
	}
	if bytes.Equal(value, d.logged) {
		return
	}
	d.logged, d.loggedAt = value, time.Now()
	if d == all.state {
		all.turn.Show(runtime.Custom{Name: stateEvent, ID: "state", Value: value})
	} else {
		all.turn.Show(runtime.Custom{Name: activityEvent, ID: d.id, Value: map[string]any{"id": d.id, "type": d.activityType, "content": value}})
	}
}

// decodePatch leaves out the operations that RFC 6902 does not have. It gives nil for a malformed patch.
func decodePatch(operations gjson.Result) jsonpatch.Patch {
	var known []string
	for _, op := range operations.Array() {
		if slices.Contains([]string{"add", "remove", "replace", "move", "copy", "test"}, op.Get("op").Str) {
			known = append(known, op.Raw)
		}
	}
	patch, _ := jsonpatch.DecodePatch([]byte("[" + strings.Join(known, ",") + "]"))
	return patch
}

// apply applies the patches in one pass if it can. One that does not fit is
// skipped, and the next snapshot puts things right.
func (d *document) apply(patches []jsonpatch.Patch) {
	all := slices.Concat(patches...)
	if len(all) == 0 {
		return
	}
	value, err := all.ApplyWithOptions(d.value, &jsonpatch.ApplyOptions{AccumulatedCopySizeLimit: copyBytes})
	if err == nil {
		d.value = value
	} else if half := len(patches) / 2; half > 0 {
		d.apply(patches[:half])
		d.apply(patches[half:])
	}
}
