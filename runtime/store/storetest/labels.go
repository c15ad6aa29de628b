package storetest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// labelled is what the model knows of a session.
type labelled struct {
	store.Position
	labels []store.Label
}

func findsByLabel(f *fixture) {
	const seed = 1
	rng := rand.New(rand.NewPCG(seed, 0))
	spaces, labels := []string{"a", "a\x00", "ab", "b"}, []store.Label{{}, {1}, {0: 0xff, 15: 0xff}}
	model := map[store.Key]labelled{}
	for step := range 120 {
		key := store.Key{Space: spaces[rng.IntN(len(spaces))], ID: fmt.Sprint("s", rng.IntN(4))}
		f.change(key, func(c *store.Change) {
			switch kind := rng.IntN(6); {
			case kind == 0:
				c.Record = store.Record{}
				delete(model, key)
			case kind == 1 && c.Record.Exists(): // which leaves the labels
				c.Record.State = fmt.Append(nil, step)
			default:
				c.Record = store.Record{Log: logID(step), Updated: 1 + rng.Int64N(3)}
				c.Labels = slices.DeleteFunc(slices.Clone(labels), func(store.Label) bool { return rng.IntN(3) == 0 })
				model[key] = labelled{positionOf(key, c.Record), c.Labels}
			}
		})
		if step%40 != 39 {
			continue
		}
		f.reopen()
		for _, space := range append(spaces, "") {
			for _, label := range labels {
				search := store.Search{Label: label, Space: space, Limit: 2}
				f.same(fmt.Sprintf("seed %d, step %d, %v", seed, step, search), f.findAll(search), expectFound(model, search))
			}
		}
	}
}

func positionOf(key store.Key, r store.Record) store.Position {
	return store.Position{Updated: r.Updated, Space: key.Space, ID: key.ID}
}

func (f *fixture) findAll(search store.Search) (found []store.Position) {
	for {
		page, err := f.db.Find(f.Context(), search)
		f.ok(err)
		for _, l := range page {
			search.After = positionOf(l.Key, l.Record)
			found = append(found, search.After)
		}
		if len(page) != search.Limit {
			return found
		}
	}
}

func expectFound(model map[store.Key]labelled, search store.Search) (found []store.Position) {
	for key, l := range model {
		if slices.Contains(l.labels, search.Label) && (search.Space == "" || search.Space == key.Space) {
			found = append(found, l.Position)
		}
	}
	slices.SortFunc(found, func(a, b store.Position) int {
		return cmp.Or(cmp.Compare(b.Updated, a.Updated), cmp.Compare(b.Space, a.Space), cmp.Compare(b.ID, a.ID))
	})
	return found
}

func tellsListChanges(f *fixture) {
	cursor := ""
	expect := func(what string, gap bool, keys ...store.Key) {
		f.Helper()
		changes, err := f.db.ListChanges(f.Context(), cursor)
		f.ok(err)
		f.same(what, []any{changes.Gap, changes.Keys}, []any{gap, keys})
		cursor = changes.Next
	}
	label := func(c *store.Change) { c.Record, c.Labels = running(logID(1)), []store.Label{} }
	f.change(key("before"), label)
	expect("with no cursor", true)
	f.change(key("a"), label)
	expect("after labels", false, key("a"))
	f.change(key("a"), appendOne)
	f.change(key("a"), func(c *store.Change) { c.Record.State = []byte("other") })
	expect("after changes without labels", false)
	f.change(key("a"), func(c *store.Change) { c.Record = store.Record{} })
	expect("after a removal", false, key("a"))
	f.change(key("a"), func(c *store.Change) { c.Record, c.Labels, c.Unlisted = running(logID(1)), []store.Label{{1}}, true })
	expect("after the labels of an unlisted session", false)
	f.same("sessions with its label", len(f.findAll(store.Search{Label: store.Label{1}, Limit: 2})), 1)

	if _, shared := f.db.(store.SharedStore); shared {
		other := f.open()
		defer func() { f.ok(other.Close()) }()
		slow := &store.Change{Key: key("before")}
		f.ok(other.Update(f.Context(), []*store.Change{slow}, func(store.Tx) error {
			f.change(key("fast"), label)
			expect("while an earlier transaction is open", false, key("fast"))
			slow.Write = store.WriteAll
			label(slow)
			return nil
		}))
		expect("once that has committed", false, key("before"))
	}
}
