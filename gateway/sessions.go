package gateway

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/mux"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

const maxListed = 1000

func (g *Gateway) serveList(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	key, err := g.authorize(who, read, "")
	if err != nil {
		return err
	}
	return g.servePage(w, r, who, runtime.ListQuery{Space: key.Space, Only: who.Sessions}, false)
}

// serveAdminList lists all spaces, unless one is named. With no auth there is only one.
func (g *Gateway) serveAdminList(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	key, err := g.authorize(who, admin, "")
	switch {
	case err != nil:
		return err
	case who.named || g.cfg.Auth == nil:
		return g.servePage(w, r, who, runtime.ListQuery{Space: key.Space}, true)
	}
	g.logAct(who, r.Method+" "+r.URL.Path, "", "")
	return g.servePage(w, r, who, runtime.ListQuery{AllSpaces: true}, true)
}

func (g *Gateway) servePage(w http.ResponseWriter, r *http.Request, who *Principal, q runtime.ListQuery, withSpace bool) *protocol.Error {
	q.Threads = who.Admin
	if err := readListQuery(r, &q); err != nil {
		return err
	}
	return g.serveLarge(w, r, who, func(*runtime.Hold) (any, *protocol.Error) {
		page, err := g.rt.List(r.Context(), q)
		if err != nil {
			return nil, err
		}
		for i := 0; i < len(page.Sessions) && withSpace && !q.AllSpaces; i++ {
			page.Sessions[i].Space = q.Space
		}
		return page, nil
	})
}

func readListQuery(r *http.Request, q *runtime.ListQuery) *protocol.Error {
	q.Metadata = map[string]string{}
	for name, values := range r.URL.Query() {
		var err error
		switch key, isMetadata := strings.CutPrefix(name, "metadata."); {
		case name == "cursor":
			q.Cursor = values[0]
		case name == "limit":
			if q.Limit, err = strconv.Atoi(values[0]); err != nil || q.Limit < 1 || q.Limit > maxListed {
				return protocol.Errorf(protocol.BadFrame, "limit must be an integer from 1 to %d", maxListed)
			}
		case name != "status" && !isMetadata:
			return protocol.Errorf(protocol.BadFrame, "unknown field %.40q; the list takes limit, cursor, status, metadata.KEY", name)
		case len(values) > 1:
			return protocol.Errorf(protocol.BadFrame, "%.80q is given twice", name)
		case isMetadata:
			q.Metadata[key] = values[0]
		default:
			q.Status = values[0]
		}
	}
	return protocol.CheckMetadata(q.Metadata)
}

func (g *Gateway) serveSession(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	n := write
	if r.Method == http.MethodGet {
		n = read
	}
	key, err := g.sessionOf(r, who, n)
	switch {
	case err != nil:
	case r.Method == http.MethodDelete:
		if err = g.rt.Delete(r.Context(), key); err == nil {
			w.WriteHeader(http.StatusNoContent)
		}
		return err
	case r.Method != http.MethodGet:
		err = g.edit(w, r, who, key)
	}
	if err != nil {
		return err
	}
	return g.serveRow(w, r, who, key)
}

// serveRow answers with a session's row, as who may see it.
func (g *Gateway) serveRow(w http.ResponseWriter, r *http.Request, who *Principal, key runtime.Key) *protocol.Error {
	readRow := g.rt.Session
	if who.Admin {
		readRow = g.rt.SessionForAdmin
	}
	row, err := readRow(r.Context(), key)
	if err == nil {
		writeJSON(w, http.StatusOK, row)
	}
	return err
}

// edit carries out a PUT or a PATCH.
func (g *Gateway) edit(w http.ResponseWriter, r *http.Request, who *Principal, key runtime.Key) *protocol.Error {
	members, err := g.readBody(w, r, who)
	if err != nil {
		return err
	}
	edit, err := members.SessionEdit()
	if err != nil {
		return err
	}
	if r.Method == http.MethodPatch && edit.Title == nil && edit.Metadata == nil {
		return protocol.Errorf(protocol.BadFrame, "the body must hold title or metadata")
	}
	for name := range edit.Metadata {
		if strings.HasPrefix(name, protocol.AdminPrefix) && !who.Admin {
			return protocol.Errorf(protocol.Forbidden, "only an admin's token may write the metadata key %.80q", name)
		}
	}
	return g.rt.Edit(r.Context(), key, edit, r.Method == http.MethodPut)
}

func (g *Gateway) serveEraseSpace(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	key, err := g.authorize(who, admin, "")
	switch {
	case err != nil:
		return err
	case !who.named || r.URL.RawQuery != "": // a filter that was ignored would erase more than was meant
		return protocol.Errorf(protocol.BadFrame, "name the space to erase with ?space=, and give no other field")
	}
	// A large space takes longer than other requests may.
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Time{})
	if err = g.rt.DeleteSpace(r.Context(), key.Space); err == nil {
		_ = control.SetWriteDeadline(time.Now().Add(answerTimeout))
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// forkBytes is about what a fork holds in memory. It counts against its user's budget, which so bounds their forks at once.
const forkBytes = 4 << 20

func (g *Gateway) serveFork(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	from, members, err := g.sessionAndBody(w, r, who, write)
	if err != nil {
		return err
	}
	newID, at, err := members.Fork()
	if err != nil {
		return err
	}
	to, err := g.authorize(who, write, newID)
	if err != nil {
		return err
	}
	hold, err := g.reserve(r.Context(), who)
	if err != nil {
		return err
	}
	defer hold.Release()
	hold.Resize(forkBytes)
	if err := g.rt.Fork(r.Context(), from, newID, at); err != nil {
		return err
	}
	return g.serveRow(w, r, who, to)
}

// sessionOf gives the key of the session that a route names, if who may do that to it.
func (g *Gateway) sessionOf(r *http.Request, who *Principal, n need) (runtime.Key, *protocol.Error) {
	id := mux.Vars(r)["id"]
	if !protocol.ValidID(id) {
		return runtime.Key{}, protocol.Errorf(protocol.BadFrame, "sessionId must be %s", protocol.IDRule)
	}
	return g.authorize(who, n, id)
}

// sessionAndBody reads a body only once who may do that to the route's session.
func (g *Gateway) sessionAndBody(w http.ResponseWriter, r *http.Request, who *Principal, n need) (runtime.Key, protocol.Members, *protocol.Error) {
	key, err := g.sessionOf(r, who, n)
	if err != nil {
		return key, nil, err
	}
	members, err := g.readBody(w, r, who)
	return key, members, err
}

func (g *Gateway) serveMessages(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	key, err := g.sessionOf(r, who, read)
	if err != nil {
		return err
	}
	q, err := queryMembers(r).MessagesQuery()
	if err != nil {
		return err
	}
	return g.serveLarge(w, r, who, func(hold *runtime.Hold) (any, *protocol.Error) { return g.rt.Messages(r.Context(), key, q, hold) })
}

func (g *Gateway) serveWriteIn(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	key, members, err := g.sessionAndBody(w, r, who, admin)
	if err != nil {
		return err
	}
	batch, err := members.MessagesCommand(g.rt.Limits())
	if err != nil {
		return err
	}
	// As for a prompt, the request keeps its place among its user's until the commit, even if the client has gone.
	answer := g.rt.Do(context.WithoutCancel(r.Context()), runtime.Command{Session: key, User: who.Sub, Body: batch})
	answer.SessionID = key.ID
	g.writeAnswer(w, http.StatusAccepted, answer)
	return nil
}
