package history

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

type object = map[string]any

// Schema gives a tool's schema in the form that providers insist on: a plain object at the
// root, and JSON Schema 2020-12 below it. It may allow more than the tool's own, never less.
// One that needs no change keeps its bytes, and so the order of its properties.
func Schema(tool runtime.Tool) json.RawMessage {
	var root object
	decoder := json.NewDecoder(bytes.NewReader(tool.Schema))
	decoder.UseNumber()
	if decoder.Decode(&root) != nil || root == nil {
		root = object{}
	}
	before := upstream.Marshal(root)
	flatten(root)
	modernize(root)
	if after := upstream.Marshal(root); !bytes.Equal(before, after) {
		return after
	}
	return tool.Schema
}

// flatten makes the root an object whose properties are those of all its branches.
// What that loses is told to the model in the description.
func flatten(root object) {
	properties, required := gather(root, root, map[string]bool{})
	rules := object{}
	for _, key := range []string{"anyOf", "oneOf", "enum", "const", "not"} {
		if root[key] != nil {
			rules[key] = root[key]
		}
		delete(root, key)
	}
	if len(rules) > 0 {
		description, _ := root["description"].(string)
		root["description"] = strings.TrimSpace(description + " The arguments must also satisfy: " + string(upstream.Marshal(rules)))
	}
	delete(root, "allOf")
	delete(root, "$ref")
	root["type"], root["properties"] = "object", properties
	if len(required) > 0 {
		root["required"] = required
	}
}

// gather gives the properties that a schema or any branch of it has, and those that it always requires.
// followed holds the references that have been followed, each of which counts once.
func gather(schema, root object, followed map[string]bool) (properties object, required []any) {
	properties = object{}
	own, _ := schema["properties"].(object)
	maps.Copy(properties, own)
	required, _ = schema["required"].([]any)
	required = slices.DeleteFunc(slices.Clone(required), func(name any) bool { _, ok := name.(string); return !ok })
	add := func(branch any) []any {
		part, _ := branch.(object)
		more, needs := gather(part, root, followed)
		for name, property := range more {
			if had := properties[name]; had != nil && !bytes.Equal(upstream.Marshal(had), upstream.Marshal(property)) {
				property = object{"anyOf": []any{had, property}}
			}
			properties[name] = property
		}
		return needs
	}
	require := func(names []any) {
		for _, name := range names {
			if !slices.Contains(required, name) {
				required = append(required, name)
			}
		}
	}
	if ref, ok := schema["$ref"].(string); ok && !followed[ref] {
		followed[ref] = true
		require(add(resolve(root, ref)))
	}
	all, _ := schema["allOf"].([]any)
	for _, branch := range all {
		require(add(branch))
	}
	for _, key := range []string{"anyOf", "oneOf"} {
		branches, _ := schema[key].([]any)
		var common []any
		for i, branch := range branches {
			needs := add(branch)
			if i == 0 {
				common = needs
			}
			common = slices.DeleteFunc(common, func(name any) bool { return !slices.Contains(needs, name) })
		}
		require(common)
	}
	return properties, required
}

// resolve follows a reference within the schema, or gives nil.
func resolve(root object, ref string) (target any) {
	path, local := strings.CutPrefix(ref, "#/")
	if !local {
		return nil
	}
	target = root
	for name := range strings.SplitSeq(path, "/") {
		parent, _ := target.(object)
		target = parent[name]
	}
	return target
}

// modernize respells what older drafts allow and providers refuse, in a schema or a list of them.
func modernize(node any) {
	if list, ok := node.([]any); ok {
		for _, item := range list {
			modernize(item)
		}
	}
	schema, ok := node.(object)
	if !ok {
		return
	}
	if tuple, ok := schema["items"].([]any); ok {
		schema["prefixItems"], schema["items"] = tuple, object{}
	}
	types, _ := schema["type"].([]any)
	if schema["items"] == nil && (schema["type"] == "array" || slices.Contains(types, any("array"))) {
		schema["items"] = object{}
	}
	for exclusive, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if on, ok := schema[exclusive].(bool); ok {
			delete(schema, exclusive)
			if on && schema[bound] != nil {
				schema[exclusive] = schema[bound]
			}
		}
	}
	if _, list := schema["required"].([]any); !list {
		delete(schema, "required")
	}
	for _, key := range []string{"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else"} {
		modernize(schema[key])
	}
	for _, key := range []string{"properties", "patternProperties", "$defs", "definitions"} {
		named, _ := schema[key].(object)
		for _, child := range named {
			modernize(child)
		}
	}
}
