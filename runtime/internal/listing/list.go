package listing

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

const (
	defaultLimit = 50
	// maxScanned bounds the sessions that one page looks at, and scanStep those of each read after the first.
	maxScanned = 2000
	scanStep   = 250
)

// Query asks for a page of sessions.
type Query struct {
	Space string
	// AllSpaces lists each space in place of Space, and gives each row its own.
	AllSpaces bool
	// Only, unless nil, holds the ids in Space that may be listed.
	Only []string
	// Status, unless empty, is "idle", "running", "waiting", or "failed", which goes by the last run.
	Status string
	// Metadata holds values that a session must have. An empty one matches sessions without the key.
	Metadata map[string]string
	// Threads gives each row its ThreadIDs, which are for admins.
	Threads bool
	// Cursor is the Next of the page before, or empty.
	Cursor string
	// Limit is the size of the page. The default is 50.
	Limit int
}

// List gives a page of sessions, newest first. An error about the query is a [*protocol.Error].
func List(ctx context.Context, db store.Store, q Query) (protocol.SessionPage, error) {
	page := protocol.SessionPage{Sessions: []protocol.Session{}}
	after, ok := parseCursor(q.Cursor)
	switch {
	case !ok:
		return page, protocol.Errorf(protocol.BadFrame, "cursor must be the next of an earlier page")
	case !slices.Contains([]string{"", "idle", "running", "waiting", machine.Failed}, q.Status):
		return page, protocol.Errorf(protocol.BadFrame, "status must be idle, running, waiting or failed")
	case q.AllSpaces == (q.Space != ""):
		return page, protocol.Errorf(protocol.BadFrame, "a list needs either a space or all of them")
	}
	limit := cmp.Or(q.Limit, defaultLimit)
	for scanned, step := 0, limit+1; scanned < maxScanned; step = scanStep {
		found, err := q.read(ctx, db, after, step)
		if err != nil {
			return page, err
		}
		for _, l := range found {
			if st := stateOf(l); q.matches(st) {
				if len(page.Sessions) == limit {
					page.Next = q.cursorAt(after)
					return page, nil
				}
				row := rowOf(l, st, q.Threads)
				if q.AllSpaces {
					row.Space = l.Key.Space
				}
				page.Sessions = append(page.Sessions, row)
			}
			after = positionOf(l)
		}
		if len(found) < step || q.Only != nil {
			return page, nil
		}
		scanned += len(found)
	}
	page.Next = q.cursorAt(after)
	return page, nil
}

// read gives the next sessions from the narrowest index that holds all that match.
func (q *Query) read(ctx context.Context, db store.Store, after store.Position, limit int) ([]store.Listed, error) {
	if q.Only != nil {
		return q.readOnly(ctx, db, after)
	}
	search := store.Search{Label: machine.StatusLabel(q.Status), Space: q.Space, After: after, Limit: limit}
	keys := slices.Sorted(maps.Keys(q.Metadata))
	i := slices.IndexFunc(keys, func(key string) bool { return q.Metadata[key] != "" })
	switch {
	case i >= 0 && (q.Status == "" || q.Status == "idle"): // most sessions are idle
		search.Label = machine.MetadataLabel(keys[i], q.Metadata[keys[i]])
	case q.Status == "" && !q.AllSpaces:
		return db.List(ctx, q.Space, after, limit)
	}
	return db.Find(ctx, search)
}

// readOnly gives all of an allow-list that comes after a position, in the order of the list.
func (q *Query) readOnly(ctx context.Context, db store.Store, after store.Position) ([]store.Listed, error) {
	var keys []store.Key
	for _, id := range slices.Compact(slices.Sorted(slices.Values(q.Only))) {
		if protocol.ValidID(id) {
			keys = append(keys, store.Key{Space: q.Space, ID: id})
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	records, err := db.Records(ctx, keys)
	order := func(a store.Listed, b store.Position) int {
		return cmp.Or(cmp.Compare(b.Updated, a.Record.Updated), cmp.Compare(b.ID, a.Key.ID))
	}
	var found []store.Listed
	for i, record := range records {
		if l := (store.Listed{Key: keys[i], Record: record}); record.Exists() && (after == store.Position{} || order(l, after) > 0) {
			found = append(found, l)
		}
	}
	slices.SortFunc(found, func(a, b store.Listed) int { return order(a, positionOf(b)) })
	return found, err
}

func (q *Query) matches(st *machine.State) bool {
	for key, value := range q.Metadata {
		if st.Metadata[key] != value {
			return false
		}
	}
	return !st.Unlisted && (q.Status == "" || q.Status == st.Status() || q.Status == machine.Failed && st.LastRun.Outcome == machine.Failed)
}

func positionOf(l store.Listed) store.Position {
	return store.Position{Updated: l.Record.Updated, Space: l.Key.Space, ID: l.Key.ID}
}

// A cursor is UPDATED.ID, and in a list of all spaces then ~SPACE in base64.
func (q *Query) cursorAt(p store.Position) string {
	cursor := strconv.FormatInt(p.Updated, 10) + "." + p.ID
	if q.AllSpaces {
		cursor += "~" + base64.RawURLEncoding.EncodeToString([]byte(p.Space))
	}
	return cursor
}

func parseCursor(cursor string) (store.Position, bool) {
	if cursor == "" {
		return store.Position{}, true
	}
	cursor, encoded, _ := strings.Cut(cursor, "~")
	number, id, _ := strings.Cut(cursor, ".")
	updated, numberErr := strconv.ParseInt(number, 10, 64)
	space, spaceErr := base64.RawURLEncoding.DecodeString(encoded)
	return store.Position{Updated: updated, Space: string(space), ID: id}, numberErr == nil && spaceErr == nil && updated >= 0 && protocol.ValidID(id)
}

// Row gives the row of a session that exists, listed or not.
func Row(l store.Listed, threads bool) protocol.Session { return rowOf(l, stateOf(l), threads) }

func stateOf(l store.Listed) *machine.State {
	st, err := machine.DecodeState(&l.Record)
	if err != nil {
		return machine.NoState // opening the session names the damage; the list goes on
	}
	return st
}

func rowOf(l store.Listed, st *machine.State, threads bool) protocol.Session {
	row := protocol.Session{
		SessionID: l.Key.ID, Title: st.Title, Head: l.Record.Next - 1, Status: st.Status(), UpdatedAt: l.Record.Updated,
		Metadata: st.Metadata, LastRun: st.LastRun,
	}
	if row.Metadata == nil {
		row.Metadata = map[string]string{}
	}
	if threads {
		row.ThreadIDs = st.ThreadIDs()
	}
	return row
}
