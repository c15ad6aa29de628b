package machine

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// maxChecks bounds how often a part of a value is held against a part of its schema.
// Under a recursive union that number doubles with each level of the value.
const maxChecks = 10_000

var errTooManyChecks = errors.New("it takes too long to check; send one that is smaller, or nests less")

// satisfies checks a value, which is null if absent, against a schema, if there is one.
func satisfies(schema, value json.RawMessage) error {
	if schema == nil {
		return nil
	}
	var made checks
	compiled, err := compileSchema(schema, &made)
	if err != nil {
		return err
	}
	var decoded any
	// As float64, a number such as 1e999999999 is refused instead of being worked out.
	if value != nil {
		if err := json.Unmarshal(value, &decoded); err != nil {
			return err
		}
	}
	err = compiled.Validate(decoded)
	if made > maxChecks {
		return errTooManyChecks
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		for len(invalid.Causes) > 0 {
			invalid = invalid.Causes[0]
		}
		return invalid
	}
	return err
}

// CheckSchema fails for a schema that cannot be held against a value.
func CheckSchema(schema json.RawMessage) error {
	_, err := compileSchema(schema, new(checks))
	return err
}

// compileSchema gives a schema that counts its checks in made.
func compileSchema(schema json.RawMessage, made *checks) (*jsonschema.Schema, error) {
	const url = "holdfast:approval"
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // a $ref reads no file
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{URL: "holdfast:checks", Compile: made.attach})
	compiler.AssertVocabs()
	if err := compiler.AddResource(url, doc); err != nil {
		return nil, err
	}
	return compiler.Compile(url)
}

type checks int

// attach makes a part of a schema count its checks, and fail once there are too many.
// It does so as a format, the one hook that the library calls before it descends.
func (made *checks) attach(part *jsonschema.CompilerContext, _ map[string]any) (jsonschema.SchemaExt, error) {
	schema := part.Enqueue(nil)
	format := jsonschema.Format{Validate: func(any) error { return nil }}
	if schema.Format != nil {
		format = *schema.Format
	}
	schema.Format = &jsonschema.Format{Name: format.Name, Validate: func(value any) error {
		*made++
		if *made > maxChecks {
			return errTooManyChecks
		}
		return format.Validate(value)
	}}
	return nil, nil
}
