package aisdk

import (
	"bytes"
	"encoding/json"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// object is a JSON object. Values that pass through stay raw, and so unchanged.
type object map[string]any

// objectOf joins the fields of JSON objects. The last of a name wins, and other JSON has none.
func objectOf(sources ...json.RawMessage) object {
	o := object{}
	for _, source := range sources {
		if value := gjson.ParseBytes(source); value.IsObject() {
			for name, field := range value.ForEach {
				o[name.Str] = json.RawMessage(field.Raw)
			}
		}
	}
	return o
}

// take copies those of the named fields that chunk has.
func (o object) take(chunk gjson.Result, names ...string) object {
	for _, name := range names {
		o.takeAs(name, chunk.Get(name))
	}
	return o
}

func (o object) takeAs(name string, value gjson.Result) object {
	if value.Type != gjson.Null {
		o[name] = json.RawMessage(value.Raw)
	}
	return o
}

func (o object) json() json.RawMessage { return upstream.Marshal(o) }

// jsonOrNil is for what is stored only if there is something.
func (o object) jsonOrNil() json.RawMessage {
	if len(o) == 0 {
		return nil
	}
	return o.json()
}

// metadata is a message's, merged as useChat does it: objects field by field, and anything else replaced.
type metadata struct{ value any }

func (m *metadata) add(update gjson.Result) {
	if update.Type == gjson.Null {
		return
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader([]byte(update.Raw)))
	decoder.UseNumber()
	if decoder.Decode(&value) == nil {
		m.value = merged(m.value, value)
	}
}

func merged(base, update any) any {
	into, isObject := base.(map[string]any)
	fields, bothAre := update.(map[string]any)
	if !isObject || !bothAre {
		return update
	}
	for name, value := range fields {
		into[name] = merged(into[name], value)
	}
	return into
}

func (m *metadata) json() json.RawMessage {
	if m.value == nil {
		return nil
	}
	return upstream.Marshal(m.value)
}
