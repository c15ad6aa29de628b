package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/types"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// shape is the schemas that together describe one value.
type shape []*jsonschema.Schema

func shapeAt(t *testing.T, place string) shape {
	schema, err := jsonschema.NewCompiler().Compile(filepath.Join(testkit.Root(), "docs") + "/" + place)
	require.NoError(t, err)
	return shape{schema}
}

func definition(t *testing.T, name string) shape {
	return shapeAt(t, "protocol.schema.json#/$defs/"+name)
}

// branches follows references and alternatives: those that value satisfies, or all if it is nil.
func (s shape) branches(value any) (all shape) {
	fits := func(schema *jsonschema.Schema) bool { return value == nil || schema.Validate(value) == nil }
	for _, schema := range s {
		if schema == nil || !fits(schema) {
			continue
		}
		inner := slices.Concat(shape{schema.Ref}, schema.AllOf, schema.AnyOf, schema.OneOf)
		if schema.If != nil && fits(schema.If) {
			inner = append(inner, schema.If, schema.Then)
		}
		all = append(append(all, schema), inner.branches(value)...)
	}
	return all
}

func (s shape) fields(value any) map[string]shape {
	fields := map[string]shape{}
	for _, schema := range s.branches(value) {
		for name, field := range schema.Properties {
			fields[name] = append(fields[name], field)
		}
	}
	return fields
}

func (s shape) names() []string { return slices.Sorted(maps.Keys(s.fields(nil))) }

func (s shape) items() (items shape) {
	for _, schema := range s.branches(nil) {
		items = append(items, schema.Items2020)
	}
	return items
}

// words gives the constants and the examples of a field.
func (s shape) words(field string) (words []string) {
	for _, schema := range s.fields(nil)[field].branches(nil) {
		if schema.Const != nil {
			words = append(words, fmt.Sprint(*schema.Const))
		}
		for _, example := range schema.Examples {
			words = append(words, fmt.Sprint(example))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(words)))
}

// unnamed lists the fields of a valid value that its schema allows only by its silence. An object with no named field is any JSON.
func (s shape) unnamed(value any) (paths []string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			paths = append(paths, s.items().unnamed(item)...)
		}
	case map[string]any:
		fields := s.fields(value)
		for name, member := range value {
			if len(fields) > 0 && fields[name] == nil {
				paths = append(paths, name)
			}
			for _, path := range fields[name].unnamed(member) {
				paths = append(paths, name+"."+path)
			}
		}
	}
	return paths
}

// assertSameFields compares a schema with the Go types that together encode it, at each depth.
func assertSameFields(t *testing.T, path string, s shape, goTypes ...reflect.Type) {
	goFields := map[string][]reflect.Type{}
	for _, goType := range goTypes {
		for goType.Kind() == reflect.Pointer || goType.Kind() == reflect.Slice {
			goType = goType.Elem()
		}
		if goType.Kind() != reflect.Struct {
			return
		}
		for _, field := range reflect.VisibleFields(goType) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				goFields[name] = append(goFields[name], field.Type)
			}
		}
	}
	s = append(s, s.items()...)
	assert.Equal(t, slices.Sorted(maps.Keys(goFields)), s.names(), path)
	for name, field := range s.fields(nil) {
		if goFields[name] != nil {
			assertSameFields(t, path+"."+name, field, goFields[name]...)
		}
	}
}

func TestTheSchemaHasEachFieldOfTheGoTypesAndNoOther(t *testing.T) {
	t.Parallel()
	for name, values := range map[string][]any{
		"clientFrame":                             {protocol.Frame{}},
		"serverFrame":                             {protocol.Hello{}, protocol.Answer{}, protocol.Reset{}, protocol.ListChange{}},
		"event":                                   {protocol.Event{}},
		"sessionPage":                             {protocol.SessionPage{}},
		"messagePage":                             {protocol.MessagePage{}},
		"messagesBody/properties/messages":        {protocol.NewMessage{}},
		"webhook/properties/data":                 {types.WebhookData{}},
		"promptHook/properties/data":              {types.HookRequest{}},
		"credentialsHook/properties/data":         {types.CredentialsRequest{}},
		"promptHookAnswer/properties/refuse":      {types.Refusal{}},
		"credentialsHookAnswer/properties/refuse": {types.Refusal{}},
	} {
		var goTypes []reflect.Type
		for _, value := range values {
			goTypes = append(goTypes, reflect.TypeOf(value))
		}
		assertSameFields(t, name, definition(t, name), goTypes...)
	}
	answer := []string{"refuse"}
	for field := range reflect.TypeFor[types.HookAnswer]().Fields() {
		if field.Name != "NoAgent" { // which is "agent": null
			answer = append(answer, strings.ToLower(field.Name[:1])+field.Name[1:])
		}
	}
	assert.ElementsMatch(t, answer, definition(t, "promptHookAnswer").names())
}

func readText(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join(testkit.Root(), path))
	require.NoError(t, err)
	return string(text)
}

// constants gives the values of a Go file's first group of constants.
func constants(t *testing.T, path string) (values []string) {
	group := regexp.MustCompile(`(?s)const \(.*?\n\)`).FindString(readText(t, path))
	for _, match := range regexp.MustCompile(`= "(.+)"`).FindAllStringSubmatch(group, -1) {
		values = append(values, match[1])
	}
	require.NotEmpty(t, values, path)
	return values
}

func TestTheSchemaAndTheManualNameEachEventFrameErrorAndWebhook(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ source, definition, field, page string }{
		{"protocol/events.go", "event", "type", "protocol.md"},
		{"protocol/frames.go", "clientFrame", "type", "protocol.md"},
		{"protocol/errors.go", "error", "code", "protocol.md"},
		{"runtime/types/webhook.go", "webhook", "type", "webhooks.md"},
	} {
		values := constants(t, c.source)
		assert.ElementsMatch(t, values, definition(t, c.definition).words(c.field), c.source)
		for _, value := range values {
			assert.Regexp(t, "(?m)^\\| [^|]*`"+regexp.QuoteMeta(value)+"`", readText(t, "docs/"+c.page), "%s has no row for %s", c.page, value)
		}
	}
}

// fieldsTaken gives the fields that the refusal of an unknown one lists, or nil if it is another answer.
func fieldsTaken(message string) []string {
	_, list, found := strings.Cut(message, " takes ")
	if !found {
		return nil
	}
	return strings.Split(strings.NewReplacer("only ", "", "metadata.KEY", "filters").Replace(list), ", ")
}

func TestTheSchemaGivesEachFrameTheFieldsThatTheDecoderTakes(t *testing.T) {
	t.Parallel()
	for _, frameType := range constants(t, "protocol/frames.go") {
		_, refusal := protocol.DecodeFrame(fmt.Appendf(nil, `{"type":%q,"unknown":1}`, frameType), protocol.DefaultLimits())
		assert.ElementsMatch(t, append(fieldsTaken(refusal.Message), "type"), definition(t, frameType).names(), frameType)
	}
}

func TestTheOpenAPIFileGivesEachRouteTheFieldsThatTheServerTakes(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	spec := gjson.Parse(readText(t, "docs/openapi.json"))
	takeNone := []string{"GET /api/hello", "GET /api/watch", "GET /api/sessions/{id}", "DELETE /api/sessions/{id}", "GET /api/sessions/{id}/files/{fileId}"}
	checkedElsewhere := []string{"POST /api/claim", "DELETE /api/admin/space"}
	for _, route := range gateway.Routes() {
		if slices.Contains(takeNone, route) || slices.Contains(checkedElsewhere, route) {
			continue
		}
		method, path, _ := strings.Cut(route, " ")
		operation := spec.Get("paths").Map()[path].Get(strings.ToLower(method))
		var documented []string
		for _, parameter := range operation.Get("parameters").Array() {
			if ref := parameter.Get("$ref"); ref.Exists() {
				parameter = spec.Get(strings.ReplaceAll(ref.Str[len("#/"):], "/", "."))
			}
			if parameter.Get("in").Str == "query" {
				documented = append(documented, parameter.Get("name").Str)
			}
		}
		query, body := "?unknown=1", ""
		if ref := operation.Get("requestBody.content.application/json.schema.$ref"); ref.Exists() {
			documented, query, body = shapeAt(t, ref.Str).names(), "", `{"unknown":1}`
		}
		_, answer := server.Do(method, strings.NewReplacer("{id}", "a", "{fileId}", "f").Replace(path)+query, body)
		taken := fieldsTaken(gjson.Get(answer, "message").Str)
		require.NotEmpty(t, taken, "%s: %s", route, answer)
		// A body may repeat what its route says.
		implied := func(name string) bool { return slices.Contains([]string{"type", "id", "sessionId", "space"}, name) }
		assert.ElementsMatch(t, slices.DeleteFunc(taken, implied), slices.DeleteFunc(documented, implied), route)
	}
}
