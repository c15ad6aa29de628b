package mcp

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/gosimple/unidecode"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"golang.org/x/text/unicode/norm"
)

// catalog names and orders the tools of all servers. A tool keeps its name and its place for good, also
// while its server does not list it. So an approval cannot pass to another tool, and prompt caches last.
type catalog struct {
	mu      sync.Mutex
	entries []*entry
	known   map[*source]map[string]*entry
	taken   map[string]bool
	// current is replaced, never changed.
	current []runtime.Tool
}

type entry struct {
	server string
	name   string
	tool   runtime.Tool
	listed bool
}

// listing is a server's tools, under its own names.
type listing struct {
	from  *source
	tools []runtime.Tool
}

func (c *catalog) tools() []runtime.Tool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// toolsOf gives those of some servers.
func (c *catalog) toolsOf(servers []string) (tools []runtime.Tool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if e.listed && slices.Contains(servers, e.server) {
			tools = append(tools, e.tool)
		}
	}
	return tools
}

// beside gives an empty catalog that gives out none of this one's names.
func (c *catalog) beside() *catalog {
	c.mu.Lock()
	defer c.mu.Unlock()
	return &catalog{known: map[*source]map[string]*entry{}, taken: maps.Clone(c.taken)}
}

// update replaces the tools of some servers. New tools that want the same name all get longer ones.
func (c *catalog) update(listings ...listing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := map[string]int{}
	for _, l := range listings {
		for _, tool := range l.tools {
			if c.known[l.from][tool.Name] == nil {
				wanted[spell(tool.Name)]++
			}
		}
	}
	for _, l := range listings {
		c.replaceLocked(l, wanted)
	}
	for name := range wanted {
		c.taken[name] = true // Also one that nobody got: a model may still call it.
	}
	c.current = nil
	for _, e := range c.entries {
		if e.listed {
			c.current = append(c.current, e.tool)
		}
	}
	c.current = slices.Clip(c.current)
}

func (c *catalog) replaceLocked(l listing, wanted map[string]int) {
	if c.known[l.from] == nil {
		c.known[l.from] = map[string]*entry{}
	}
	known, alike := c.known[l.from], map[string]int{}
	qualified := func(tool runtime.Tool) string { return spell(l.from.Name + "__" + tool.Name) }
	for _, e := range known {
		e.listed = false
	}
	for _, tool := range l.tools {
		alike[qualified(tool)]++
	}
	for _, tool := range l.tools {
		e := known[tool.Name]
		if e == nil {
			name := spell(tool.Name)
			if len(known) == maxTools {
				delete(wanted, name)
				l.from.log.Warn().Str("tool", excerpt(tool.Name)).Msgf("MCP server has named %d tools, and gets no more until a restart", maxTools)
				continue
			}
			if wanted[name] > 1 || c.taken[name] {
				name = qualified(tool)
				if alike[name] > 1 { // A count would depend on the order of the server's list.
					name = withSuffix(name, checksum(tool.Name))
				}
				for base, n := name, 2; wanted[name] > 0 || c.taken[name]; n++ {
					name = withSuffix(base, fmt.Sprint(n))
				}
			}
			e = &entry{server: l.from.Name, name: name}
			known[tool.Name], c.taken[name], c.entries = e, true, append(c.entries, e)
		}
		if !isASCII(tool.Name) {
			tool.Description = strings.TrimSuffix(tool.Name+": "+tool.Description, ": ")
		}
		tool.Name = e.name
		e.tool, e.listed = tool, true
	}
}

// spell gives a name that providers accept. Other scripts are written in Latin letters.
func spell(name string) string {
	if name != "" && isASCII(name) {
		return history.ToolName(name)
	}
	latin := history.ToolName(strings.Join(strings.Fields(unidecode.Unidecode(norm.NFKC.String(name))), "_"))
	lost := strings.ContainsFunc(name, func(r rune) bool {
		return r > unicode.MaxASCII && !unicode.IsMark(r) && strings.Trim(unidecode.Unidecode(string(r)), "[?]") == ""
	})
	if !lost && strings.Trim(latin, "_-") != "" {
		return latin
	}
	words := strings.FieldsFunc(latin, func(r rune) bool { return r == '_' })
	if len(words) == 0 {
		words = []string{"tool"}
	}
	return withSuffix(strings.Join(words, "_"), checksum(name))
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII })
}

func checksum(name string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(name))) }

func withSuffix(name, suffix string) string {
	return name[:min(len(name), history.NameBytes-len(suffix)-1)] + "_" + suffix
}
