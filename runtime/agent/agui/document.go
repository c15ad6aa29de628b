package agui

import (
	"encoding/json"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
)

const (
	// A document this small is logged after each change.
	smallDocument = 4 << 10
	// A larger one is logged this often, so that many small patches do not each cost its whole size.
	documentEvery = 250 * time.Millisecond
	// copyBytes bounds how much a patch can grow a document by copying.
	copyBytes = 8 << 20
)

// document is the upstream's state, or one of its activities. It is logged whole,
// so that a client that opens a window needs none of the earlier events.
type document struct {
	value   json.RawMessage
	log     func(json.RawMessage)
	patches []jsonpatch.Patch
	changed bool
	logged  time.Time
}

func (d *document) set(value string) {
	if value != "" {
		d.value, d.patches, d.changed = json.RawMessage(value), nil, true
	}
}

func (d *document) patch(operations string) {
	if patch, err := jsonpatch.DecodePatch([]byte(operations)); err == nil {
		d.patches, d.changed = append(d.patches, patch), true
	}
}

// due reports whether a change should be logged now.
func (d *document) due() bool {
	return d.changed && (len(d.value) <= smallDocument || time.Since(d.logged) >= documentEvery)
}

func (d *document) flush() {
	if !d.changed {
		return
	}
	d.apply(d.patches)
	d.patches, d.changed, d.logged = nil, false, time.Now()
	d.log(d.value)
}

// apply applies the patches in one pass if it can. One that does not fit is
// skipped, and the next snapshot puts things right.
func (d *document) apply(patches []jsonpatch.Patch) {
	var all jsonpatch.Patch
	for _, patch := range patches {
		all = append(all, patch...)
	}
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
