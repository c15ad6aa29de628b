package storetest

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// model is the contract, written as plainly as it can be.
type model struct {
	records map[store.Key]store.Record
	blocks  map[store.LogID][]store.Block // by Last
	entries map[store.LogID][]store.Entry // by Name
}

func newModel() *model {
	return &model{map[store.Key]store.Record{}, map[store.LogID][]store.Block{}, map[store.LogID][]store.Entry{}}
}

func (m *model) apply(c *store.Change) {
	if c.Write == store.WriteNothing {
		return
	}
	r := c.Record
	r.Version = 0
	m.records[c.Key] = r
	if !r.Exists() {
		delete(m.records, c.Key)
	}
	delete(m.blocks, c.Erase)
	delete(m.entries, c.Erase)

	blocks := slices.DeleteFunc(m.blocks[r.Log], func(b store.Block) bool {
		return b.Last < c.Trim || slices.Contains(c.Remove, b.Last) ||
			slices.ContainsFunc(c.Blocks, func(added store.Block) bool { return added.Last == b.Last })
	})
	blocks = append(blocks, c.Blocks...)
	slices.SortFunc(blocks, func(a, b store.Block) int { return cmp.Compare(a.Last, b.Last) })

	entries := slices.DeleteFunc(m.entries[r.Log], func(e store.Entry) bool {
		return e.Seq < c.Trim || slices.ContainsFunc(c.Entries, func(set store.Entry) bool { return set.Name == e.Name })
	})
	entries = slices.DeleteFunc(append(entries, c.Entries...), func(e store.Entry) bool { return e.Value == nil })
	slices.SortFunc(entries, func(a, b store.Entry) int { return cmp.Compare(a.Name, b.Name) })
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

func (m *model) span(s store.Span) []store.Block {
	all := m.blocks[s.Log]
	blocks := pick(all, s.Reverse, len(all), func(b store.Block) bool { return max(b.First, s.From) <= min(b.Last, s.To) })
	size := 0
	for i, b := range blocks {
		size += len(b.Data)
		if size >= s.MaxBytes {
			return blocks[:i+1]
		}
	}
	return blocks
}

func (m *model) entryRange(r store.EntryRange) []store.Entry {
	entries := pick(m.entries[r.Log], r.Reverse, r.Limit, func(e store.Entry) bool { return r.From <= e.Name && e.Name < r.To })
	size := 0
	for i, e := range entries {
		if size += len(e.Value); r.MaxBytes > 0 && size >= r.MaxBytes {
			return entries[:i+1]
		}
	}
	return entries
}

func compareKeys(a, b store.Key) int {
	return cmp.Or(cmp.Compare(a.Space, b.Space), cmp.Compare(a.ID, b.ID))
}

func (m *model) sessions() (all []store.Listed) {
	for _, k := range slices.SortedFunc(maps.Keys(m.records), compareKeys) {
		all = append(all, store.Listed{Key: k, Record: m.records[k]})
	}
	return all
}

func (m *model) all(after store.Key, limit int) []store.Listed {
	return pick(m.sessions(), false, limit, func(l store.Listed) bool { return compareKeys(l.Key, after) > 0 })
}

func (m *model) list(space string, after store.Position, limit int) []store.Listed {
	all := m.sessions()
	slices.SortStableFunc(all, func(a, b store.Listed) int { return cmp.Compare(a.Record.Updated, b.Record.Updated) })
	return pick(all, true, limit, func(l store.Listed) bool {
		return l.Key.Space == space &&
			(after == store.Position{} || cmp.Or(cmp.Compare(l.Record.Updated, after.Updated), cmp.Compare(l.Key.ID, after.ID)) < 0)
	})
}

// times gives the times that a scan finds. Which of two sessions with one time comes first is left open.
func (m *model) times(index store.Index, until int64, limit int) []int64 {
	var times []int64
	for _, r := range m.records {
		times = append(times, r.Times[index])
	}
	slices.Sort(times)
	return pick(times, false, limit, func(t int64) bool { return t != 0 && t <= until })
}
