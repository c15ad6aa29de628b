package storetest

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime"
)

// model is the contract, written as plainly as it can be.
type model struct {
	records map[runtime.Key]runtime.Record
	blocks  map[runtime.LogID][]runtime.Block // by Last
	entries map[runtime.LogID][]runtime.Entry // by Name
}

func newModel() *model {
	return &model{map[runtime.Key]runtime.Record{}, map[runtime.LogID][]runtime.Block{}, map[runtime.LogID][]runtime.Entry{}}
}

func (m *model) apply(c *runtime.Change) {
	if c.Write == runtime.WriteNothing {
		return
	}
	r := c.Record
	r.Version = 0
	if m.records[c.Key] = r; !r.Exists() {
		delete(m.records, c.Key)
	}
	delete(m.blocks, c.Erase)
	delete(m.entries, c.Erase)

	blocks := slices.DeleteFunc(m.blocks[r.Log], func(b runtime.Block) bool {
		return b.Last < c.Trim || slices.Contains(c.Remove, b.Last) ||
			slices.ContainsFunc(c.Blocks, func(added runtime.Block) bool { return added.Last == b.Last })
	})
	blocks = append(blocks, c.Blocks...)
	slices.SortFunc(blocks, func(a, b runtime.Block) int { return cmp.Compare(a.Last, b.Last) })

	entries := slices.DeleteFunc(m.entries[r.Log], func(e runtime.Entry) bool {
		return e.Seq < c.Trim || slices.ContainsFunc(c.Entries, func(set runtime.Entry) bool { return set.Name == e.Name })
	})
	entries = slices.DeleteFunc(append(entries, c.Entries...), func(e runtime.Entry) bool { return e.Value == nil })
	slices.SortFunc(entries, func(a, b runtime.Entry) int { return cmp.Compare(a.Name, b.Name) })
	m.blocks[r.Log], m.entries[r.Log] = blocks, entries
}

// pick gives a copy of the first items that pass, up to a limit, from the front or the back.
func pick[T any](items []T, reverse bool, limit int, pass func(T) bool) []T {
	items = slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !pass(item) })
	if reverse {
		slices.Reverse(items)
	}
	return items[:min(limit, len(items))]
}

func (m *model) span(s runtime.Span) []runtime.Block {
	all := m.blocks[s.Log]
	blocks := pick(all, s.Reverse, len(all), func(b runtime.Block) bool { return max(b.First, s.From) <= min(b.Last, s.To) })
	size := 0
	for i, b := range blocks {
		if size += len(b.Data); size >= s.MaxBytes {
			return blocks[:i+1]
		}
	}
	return blocks
}

func (m *model) entryRange(r runtime.EntryRange) []runtime.Entry {
	return pick(m.entries[r.Log], r.Reverse, r.Limit, func(e runtime.Entry) bool { return r.From <= e.Name && e.Name < r.To })
}

func compareKeys(a, b runtime.Key) int {
	return cmp.Or(cmp.Compare(a.Space, b.Space), cmp.Compare(a.ID, b.ID))
}

func (m *model) sessions() (all []runtime.Listed) {
	for _, k := range slices.SortedFunc(maps.Keys(m.records), compareKeys) {
		all = append(all, runtime.Listed{Key: k, Record: m.records[k]})
	}
	return all
}

func (m *model) all(after runtime.Key, limit int) []runtime.Listed {
	return pick(m.sessions(), false, limit, func(l runtime.Listed) bool { return compareKeys(l.Key, after) > 0 })
}

func (m *model) list(space string, after runtime.Position, limit int) []runtime.Listed {
	all := m.sessions()
	slices.SortStableFunc(all, func(a, b runtime.Listed) int { return cmp.Compare(a.Record.Updated, b.Record.Updated) })
	return pick(all, true, limit, func(l runtime.Listed) bool {
		return l.Key.Space == space &&
			(after == runtime.Position{} || cmp.Or(cmp.Compare(l.Record.Updated, after.Updated), cmp.Compare(l.Key.ID, after.ID)) < 0)
	})
}

// times gives the times that a scan finds. Which of two sessions with one time comes first is left open.
func (m *model) times(index runtime.Index, until int64, limit int) []int64 {
	var times []int64
	for _, r := range m.records {
		times = append(times, r.Times[index])
	}
	slices.Sort(times)
	return pick(times, false, limit, func(t int64) bool { return t != 0 && t <= until })
}
