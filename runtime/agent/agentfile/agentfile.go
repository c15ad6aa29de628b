package agentfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/jsonfile"
	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
	"github.com/tailscale/hujson"
)

// File is what an agents file holds.
type File struct {
	// Agents has the default first, and the others in the file's order.
	Agents  []Agent
	Servers []mcp.Server
}

// Read reads an agents file, as [mcp.ReadFile] reads one of servers.
func Read(path string) (File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return File{}, fmt.Errorf("cannot read the agents file: %w", err)
	}
	var file File
	text, err := jsonfile.Parse(data, path)
	if err == nil {
		file.Agents, err = agentsIn(text)
	}
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	if text.Root.Find("/mcpServers") != nil {
		file.Servers, err = mcp.ReadFile(path)
	}
	return file, err
}

func agentsIn(text *jsonfile.File) ([]Agent, error) {
	var list, standard hujson.Value
	at, err := members(text.Root, "the file", func(name string, value hujson.Value) (int, error) {
		switch name {
		case "agents":
			list = value
		case "default":
			standard = value
		case "mcpServers", "inputs", "$schema":
		default:
			return value.StartOffset, fmt.Errorf("unknown field %.40q; the file takes agents, default and mcpServers", name)
		}
		return 0, nil
	})
	var agents []Agent
	if err == nil {
		at, err = members(list, `"agents"`, func(name string, value hujson.Value) (int, error) {
			agent, at, err := agentOf(text, name, value)
			if err != nil {
				return at, fmt.Errorf("agent %.128q: %w", name, err)
			}
			agents = append(agents, agent)
			return 0, nil
		})
	}
	if err == nil {
		at = cmp.Or(standard.StartOffset, list.StartOffset)
		agents, err = defaultFirst(text, agents, standard)
	}
	if err != nil {
		return nil, fmt.Errorf("line %d: %w", text.Line(at), err)
	}
	return agents, nil
}

// members visits each member of an object, until one gives an error and its offset.
func members(value hujson.Value, what string, visit func(string, hujson.Value) (int, error)) (int, error) {
	object, ok := value.Value.(*hujson.Object)
	if !ok {
		return value.StartOffset, fmt.Errorf(`%s must be an object, as in {"agents": {"NAME": {"kind": "openai", "model": "…"}}}`, what)
	}
	seen := map[string]bool{}
	for _, member := range object.Members {
		name := strings.TrimSpace(jsonfile.Name(member))
		if seen[name] {
			return member.Name.StartOffset, fmt.Errorf("%.128q is given twice", name)
		}
		seen[name] = true
		if at, err := visit(name, member.Value); err != nil {
			return at, err
		}
	}
	return 0, nil
}

// defaultFirst moves the default to the front: the one that is named, or else the first that is listed.
func defaultFirst(text *jsonfile.File, agents []Agent, named hujson.Value) ([]Agent, error) {
	var name string
	if named.Value != nil {
		if _, err := decode(text, named, "default", &name); err != nil {
			return nil, err
		}
	}
	name = strings.TrimSpace(name)
	var listed []string
	for i, a := range agents {
		if a.Listed && (name == "" || a.Name == name) {
			return slices.Concat(agents[i:i+1], agents[:i], agents[i+1:]), nil
		} else if a.Listed {
			listed = append(listed, a.Name)
		}
	}
	if listed == nil {
		return nil, errors.New("the file needs an agent that is listed")
	}
	return nil, fmt.Errorf("the default, %.128q, must be one of the listed agents: %s", name, strings.Join(listed, ", "))
}

// Agent is one entry of the file. What it leaves out is zero.
type Agent struct {
	Name string
	// Line is where it begins.
	Line                          int
	Kind, URL, Key, Model, System string
	Params                        json.RawMessage
	Headers                       map[string]string
	// MCP names the servers whose tools it gets.
	MCP                     []string
	Repeatable, Listed      bool
	ContextTokens, Attempts int
	IdleTimeout, Wait       Duration
}

func agentOf(text *jsonfile.File, name string, value hujson.Value) (Agent, int, error) {
	a := Agent{Name: name, Line: text.Line(value.StartOffset), Listed: true}
	if !protocol.ValidID(name) {
		return a, value.StartOffset, errors.New("a name must be " + protocol.IDRule)
	}
	fields := map[string]any{
		"kind": &a.Kind, "url": &a.URL, "key": &a.Key, "model": &a.Model, "system": &a.System, "params": &a.Params, "headers": &a.Headers,
		"mcp": &a.MCP, "repeatable": &a.Repeatable, "listed": &a.Listed,
		"contextTokens": &a.ContextTokens, "attempts": &a.Attempts, "idleTimeout": &a.IdleTimeout, "wait": &a.Wait,
	}
	at, err := members(value, "its entry", func(field string, value hujson.Value) (int, error) {
		if fields[field] == nil {
			return value.StartOffset, fmt.Errorf("unknown field %.40q; an agent takes %s", field, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		return decode(text, value, field, fields[field])
	})
	for _, word := range []*string{&a.Kind, &a.URL, &a.Key, &a.Model} {
		*word = strings.TrimSpace(*word)
	}
	for i := range a.MCP {
		a.MCP[i] = strings.TrimSpace(a.MCP[i])
	}
	return a, at, err
}

// decode fills the variables into each string of a value, and reads it into v. A null changes nothing.
func decode(text *jsonfile.File, value hujson.Value, what string, v any) (offset int, err error) {
	if value.Value.Kind() == 'n' {
		return 0, nil
	}
	x := text.Expander()
	x.Trusted = true
	for part := range value.All() {
		literal, _ := part.Value.(hujson.Literal)
		if literal.Kind() != '"' {
			continue
		}
		if !utf8.Valid(literal) {
			return part.StartOffset, errors.New("save the file as UTF-8")
		}
		part.Value = hujson.Literal(protocol.AppendJSON(nil, x.Expand(literal.String())))
		if x.Err != nil {
			return part.StartOffset, x.Err
		}
	}
	_, err = jsonfile.Decode(value, what, v) // The variables have moved the offsets within it.
	return value.StartOffset, err
}

// Duration is a [time.Duration] that is written as text.
type Duration time.Duration

// UnmarshalText reads a duration such as "90s".
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(strings.TrimSpace(string(text)))
	if err != nil || parsed <= 0 {
		return errors.New(`a time must be above zero, and written like "90s" or "5m"`)
	}
	*d = Duration(parsed)
	return nil
}
