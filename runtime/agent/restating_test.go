package agent_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"pgregory.net/rapid"
)

func piece(index int, id, name, args string) string {
	return fmt.Sprintf(`{"index":%d,"id":%q,"function":{"name":%q,"arguments":%s}}`, index, id, name, quote(args))
}

func TestACallThatIsSaidAgainRunsOnce(t *testing.T) {
	t.Parallel()
	const kim, lee = `{"to":"kim"}`, `{"to":"lee"}`
	named := func(index int, args string) string { return piece(index, "a", "echo", args) }
	more := func(args string) string { return piece(0, "", "", args) }
	for name, c := range map[string]struct {
		pieces []string
		ran    string
	}{
		"twice":                    {[]string{named(0, kim), named(0, kim)}, kim},
		"twice, at the next index": {[]string{named(0, kim), named(1, `{ "to": "kim" }`)}, `{"to":"kim"}`},
		"twice, once with no id":   {[]string{named(0, kim), piece(0, "", "echo", kim)}, kim},
		"empty, then named again":  {[]string{named(0, "{}"), named(0, kim)}, kim},
		"empty, at the next index": {[]string{named(0, "{}"), named(1, kim)}, kim},
		"empty, then bare":         {[]string{named(0, "{}"), more(`{"to"`), more(`:"kim"}`)}, kim},
		"empty at the end":         {[]string{named(0, kim), named(0, "{}")}, kim},
		"all so far":               {[]string{named(0, `{"t`), more(`{"to":`), more(`{"to":"k`), more(kim)}, kim},
		"corrected":                {[]string{named(0, lee), named(0, kim)}, kim},
		"an index for each piece":  {[]string{named(0, `{"to"`), piece(1, "a", "", `:"kim"}`)}, kim},
		"the id before the name":   {[]string{named(0, kim), piece(0, "b", "", ""), piece(0, "", "echo", lee)}, kim + lee},
		"two ids":                  {[]string{named(0, kim), piece(1, "b", "echo", kim)}, kim + kim},
		"one id for two":           {[]string{named(0, kim), named(1, lee)}, kim + lee},
		"nested, and not repeated": {[]string{named(0, `{"a":`), more(`{"a":1}`), more(`}`)}, `{"a":{"a":1}}`},
		"nested, and never closed": {[]string{named(0, `{"a":`), more(`{"b":1}`)}, ""},
	} {
		w, _ := afterBody(t, openaiAPI(), pieces(c.pieces...))
		_, ran := w.seen()
		slices.Sort(ran)
		equal(t, name, strings.Join(ran, ""), c.ran)
	}
}

// spelling draws the pieces in which a server might send arguments.
func spelling(t *rapid.T, args string) (parts []string) {
	runes := []rune(args)
	ends := rapid.SliceOfNDistinct(rapid.IntRange(1, len(runes)-1), 0, min(6, len(runes)-1), rapid.ID).Draw(t, "cuts")
	slices.Sort(ends)
	style, from := rapid.SampledFrom([]string{"appended", "all so far", "whole again", "each twice"}).Draw(t, "style"), 0
	for _, end := range append(ends, len(runes)) {
		parts = append(parts, string(runes[from:end]))
		if style == "each twice" {
			parts = append(parts, string(runes[from:end]))
		}
		if style != "all so far" {
			from = end
		}
	}
	for i := range parts {
		if start := strings.Join(parts[:i+1], ""); style == "each twice" && json.Valid([]byte(start)) && start != args {
			return []string{args} // Those very pieces spell other arguments, as they stand.
		}
	}
	if style == "whole again" {
		parts = append(parts, args)
	}
	return parts
}

func TestGeneratedCallsComeOutOnceHoweverTheyAreCutAndRestated(t *testing.T) {
	t.Parallel()
	a := openaiAPI()
	var body atomic.Value
	w := start(t, a, agent.Config{}, func(x exchange) {
		if x.afterTool() {
			x.send(a.spell(reply{})...)
			return
		}
		x.write(body.Load().(string))
	})
	word := rapid.StringOfN(rapid.SampledFrom([]rune(`a{}":\, é😀`)), 0, 5, -1)
	var value *rapid.Generator[any]
	object := rapid.Deferred(func() *rapid.Generator[map[string]any] {
		return rapid.MapOfN(rapid.SampledFrom([]string{"a", "b", "{"}), value, 0, 2)
	})
	value = rapid.OneOf(word.AsAny(), rapid.IntRange(0, 111).AsAny(), word.AsAny(), object.AsAny())
	sessions := 0
	rapid.Check(t, func(t *rapid.T) {
		var want, sent []string
		index, oneSlot := 0, rapid.Bool().Draw(t, "one index for all")
		for n := range rapid.IntRange(1, 12).Draw(t, "calls") {
			args, _ := json.Marshal(object.Draw(t, "args"))
			want = append(want, "echo"+string(args))
			id, namedEachTime := fmt.Sprint("id", n), rapid.Bool().Draw(t, "named each time")
			parts, repeats := spelling(t, string(args)), rapid.IntRange(1, 3).Draw(t, "repeats")
			if rapid.Bool().Draw(t, "empty first") {
				sent = append(sent, piece(index, id, "echo", "{}"))
			}
			for range repeats {
				for i, part := range parts {
					if i == 0 || namedEachTime {
						sent = append(sent, piece(index, id, "echo", part))
					} else {
						sent = append(sent, piece(index, "", "", part))
					}
				}
				if !oneSlot && rapid.Bool().Draw(t, "at the next index") {
					index++
				}
			}
		}
		body.Store(pieces(sent...))
		sessions++
		got := w.session(fmt.Sprint("s", sessions)).ask("go")
		if got.calls() != strings.Join(want, "; ") || strings.Contains(got.statuses(protocol.ToolResult), "failed") {
			t.Fatalf("got %s (%s)\nwant %s", got.calls(), got.statuses(protocol.ToolResult), want)
		}
	})
}
