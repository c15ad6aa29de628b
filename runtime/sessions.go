package runtime

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// ListQuery asks for a page of a space's sessions.
type ListQuery struct {
	Space string
	// Only, unless nil, holds the ids that may be listed.
	Only []string
	// Cursor is the Next of the page before, or empty.
	Cursor string
	// Limit is the size of the page. The default is 50.
	Limit int
}

// List gives a page of sessions, newest first. A session moves up when it gets a
// prompt, and when its status changes.
func (rt *Runtime) List(ctx context.Context, q ListQuery) (protocol.SessionPage, *protocol.Error) {
	page := protocol.SessionPage{Sessions: []protocol.Session{}}
	var after store.Position
	if q.Cursor != "" {
		updated, id, _ := strings.Cut(q.Cursor, ".")
		var err error
		if after.Updated, err = strconv.ParseInt(updated, 10, 64); err != nil || after.Updated < 0 || !protocol.ValidID(id) {
			return page, protocol.Errorf(protocol.BadFrame, "cursor must be the next of an earlier page")
		}
		after.ID = id
	}
	limit := cmp.Or(q.Limit, 50)
	ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	var rows []store.Listed
	var err error
	if q.Only == nil {
		rows, err = rt.cfg.Store.List(ctx, q.Space, after, limit+1)
	} else {
		rows, err = rt.listOnly(ctx, q, after)
	}
	if err != nil {
		return page, rt.refusal(Key{Space: q.Space}, err)
	}
	if len(rows) > limit {
		last := rows[limit-1]
		rows, page.Next = rows[:limit], strconv.FormatInt(last.Record.Updated, 10)+"."+last.Key.ID
	}
	for _, row := range rows {
		page.Sessions = append(page.Sessions, rowOf(row))
	}
	return page, nil
}

// listOnly gives all of an allow-list that comes after a position, in the order of the list.
func (rt *Runtime) listOnly(ctx context.Context, q ListQuery, after store.Position) ([]store.Listed, error) {
	var keys []Key
	for _, id := range slices.Compact(slices.Sorted(slices.Values(q.Only))) {
		if protocol.ValidID(id) {
			keys = append(keys, Key{Space: q.Space, ID: id})
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	records, err := rt.cfg.Store.Records(ctx, keys)
	order := func(a store.Listed, b store.Position) int {
		return cmp.Or(cmp.Compare(b.Updated, a.Record.Updated), cmp.Compare(b.ID, a.Key.ID))
	}
	var rows []store.Listed
	for i, record := range records {
		if row := (store.Listed{Key: keys[i], Record: record}); record.Exists() && (after == store.Position{} || order(row, after) > 0) {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b store.Listed) int { return order(a, store.Position{Updated: b.Record.Updated, ID: b.Key.ID}) })
	return rows, err
}

func rowOf(l store.Listed) protocol.Session {
	st, err := machine.DecodeState(&l.Record)
	if err != nil {
		st = &machine.State{} // opening the session names the damage; the list goes on
	}
	return protocol.Session{SessionID: l.Key.ID, Title: st.Title, Head: l.Record.Next - 1, Status: st.Status(), UpdatedAt: l.Record.Updated}
}

// Session gives a session's row of the list, or "not_found".
func (rt *Runtime) Session(ctx context.Context, key Key) (protocol.Session, *protocol.Error) {
	page, err := rt.List(ctx, ListQuery{Space: key.Space, Only: []string{key.ID}})
	if err != nil {
		return protocol.Session{}, err
	}
	if len(page.Sessions) == 0 {
		return protocol.Session{}, protocol.Errorf(protocol.NotFound, "there is no session %s", key.ID)
	}
	return page.Sessions[0], nil
}

// Rename sets a session's title, and gives its row.
func (rt *Runtime) Rename(ctx context.Context, key Key, title string) (protocol.Session, *protocol.Error) {
	if len(title) > protocol.TitleBytes {
		return protocol.Session{}, protocol.Errorf(protocol.TooLarge, "title is %d bytes; the limit is %d", len(title), protocol.TitleBytes)
	}
	if err := rt.do(ctx, key, machine.Rename(title)).Error; err != nil {
		return protocol.Session{}, err
	}
	return rt.Session(ctx, key)
}

// Delete cancels a session's runs, and erases its events and its private data.
// Its readers get a reset. Deleting a session that does not exist is no error.
func (rt *Runtime) Delete(ctx context.Context, key Key) *protocol.Error {
	return rt.do(ctx, key, machine.Erase{}).Error
}
