package mcp

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/jsonfile"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tailscale/hujson"
)

// Server says how to reach one MCP server: by Command over stdio, or by URL over streamable HTTP.
type Server struct {
	// Name tells the server from others, in messages and in the names of tools that clash.
	Name string

	// Command is a program, which is run in Dir with Args and no shell.
	Command string
	Args    []string
	// Env is added to a minimal environment.
	Env map[string]string
	Dir string

	// URL is the endpoint, and Headers go with each request to it.
	URL     string
	Headers map[string]string

	// Allow names the tools that run without approval.
	Allow []string
	// Exclude names tools that are not offered. Include, unless nil, names the only ones that are.
	Exclude, Include []string
	// Shared is the operator's word that all users may reach the same instance.
	Shared bool
	// PerUser gives each user a connection of their own to URL. See [Options.Credentials].
	PerUser bool
}

// fileEntry is a server in a file, with the spellings of the programs that people copy it from.
type fileEntry struct {
	Type, Command, Cwd        string
	EnvFile                   string
	URL, ServerURL, HTTPURL   string
	Args                      []scalar
	Env, Headers              map[string]scalar
	Allow                     []string
	AutoApprove               []string
	AlwaysAllow               []string
	DisabledTools             []string
	ExcludeTools              []string
	IncludeTools              []string
	Shared, Disabled, PerUser bool
}

// scalar is a string, or a number or boolean that was left unquoted.
type scalar = json.RawMessage

// ReadFile reads the servers of an "mcpServers" file, in its order. It may have
// comments and trailing commas. ${NAME} in a value is an editor's variable, or is taken from the environment.
func ReadFile(path string) ([]Server, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the MCP file: %w", err)
	}
	servers, err := parse(data, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return servers, nil
}

func parse(data []byte, path string) ([]Server, error) {
	file, err := jsonfile.Parse(data, path)
	if err != nil {
		return nil, err
	}
	root, line := &file.Root, file.Line
	list := cmp.Or(root.Find("/mcpServers"), root.Find("/servers"), root.Find("/mcp/servers"), &hujson.Value{})
	object, ok := list.Value.(*hujson.Object)
	if !ok {
		return nil, fmt.Errorf(`line %d: expected an object {"mcpServers": {"NAME": {…}}}`, line(list.StartOffset))
	}
	var servers []Server
	seen := map[string]bool{}
	for _, member := range object.Members {
		name := jsonfile.Name(member)
		var entry fileEntry
		at, err := jsonfile.Decode(member.Value, "the entry", &entry)
		if err == nil {
			at = member.Name.StartOffset
		}
		switch {
		case err == nil && entry.Disabled:
			continue
		case err == nil && seen[name]:
			err = errors.New("an earlier server has the same name")
		case err == nil:
			var server Server
			server, err = entry.server(name, file.Expander())
			servers, seen[name] = append(servers, server), true
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: server %q: %w", line(at), name, err)
		}
	}
	return servers, nil
}

func (e fileEntry) server(name string, x *jsonfile.Expander) (Server, error) {
	s := Server{
		Name: name, Command: x.Path(e.Command), Dir: x.Path(e.Cwd), URL: x.Expand(cmp.Or(e.HTTPURL, e.URL, e.ServerURL)),
		Env: x.Values(e.Env), Headers: x.Values(e.Headers),
		Allow: trimmed(slices.Concat(e.Allow, e.AutoApprove, e.AlwaysAllow)), Shared: e.Shared, PerUser: e.PerUser,
		Exclude: trimmed(slices.Concat(e.DisabledTools, e.ExcludeTools)), Include: trimmed(e.IncludeTools),
	}
	for _, arg := range e.Args {
		s.Args = append(s.Args, x.Scalar(arg))
	}
	if e.EnvFile != "" {
		x.AddEnvFile(s.Env, x.Path(e.EnvFile))
	}
	if e.Type == "sse" {
		return s, errors.New(`the type "sse" is not supported; use the server's streamable HTTP URL, which usually ends in /mcp`)
	}
	return s, cmp.Or(x.Err, s.check())
}

// trimmed removes the spaces around each name, with which a tool that is turned off would be offered.
func trimmed(names []string) []string {
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
	}
	return names
}

// oddInHeader matches what text copied from a page, or a key read from a file, brings unseen.
var oddInHeader = regexp.MustCompile(`[^\pL\pM\pN\pP\pS \t]`)

func (s Server) check() error {
	for name, value := range s.Headers {
		if odd := oddInHeader.FindString(value); odd != "" {
			return fmt.Errorf("its header %s holds the invisible character %+q", name, odd)
		}
	}
	if (s.Command == "") == (s.URL == "") {
		return errors.New(`it needs either "command" or "url"`)
	}
	if s.PerUser && (s.URL == "" || s.Shared) {
		return errors.New(`"perUser" needs a "url", and excludes "shared"`)
	}
	if _, err := upstream.ParseURL(s.URL); s.URL != "" && err != nil {
		return fmt.Errorf("its url %w", err)
	}
	return nil
}

func (s Server) offers(tool string) bool {
	return !slices.Contains(s.Exclude, tool) && (s.Include == nil || slices.Contains(s.Include, tool))
}

// secretArg finds a value that follows a flag such as --api-key, or a scheme such as Bearer.
var secretArg = regexp.MustCompile(`(?i)(?:key|token|secret|password|bearer)[=: ]+(\S+)`)

// secrets gives the values that no message may show.
func (s Server) secrets() []string {
	secrets := slices.Collect(maps.Values(s.Env))
	for _, value := range s.Headers {
		secrets = append(secrets, upstream.WithoutScheme(value))
	}
	// A server that fails to start often repeats its arguments.
	for _, match := range secretArg.FindAllStringSubmatch(strings.Join(s.Args, " "), -1) {
		secrets = append(secrets, match[1])
	}
	for _, arg := range s.Args {
		if address, err := url.Parse(arg); err == nil && address.Host != "" {
			secrets = append(secrets, upstream.URLSecrets(address)...)
		}
	}
	if address, err := upstream.ParseURL(s.URL); err == nil {
		secrets = append(append(secrets, upstream.URLSecrets(address)...), address.EscapedPath()) // Hosted servers put keys in the path.
	}
	return secrets
}
