package gateway

import (
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/gorilla/mux"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

const maxListed = 1000

func (g *Gateway) serveList(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	key, refused := g.authorize(who, read, "")
	if refused != nil {
		return refused
	}
	q := runtime.ListQuery{Space: key.Space, Only: who.Sessions}
	for name, values := range r.URL.Query() {
		var err error
		switch name {
		case "cursor":
			q.Cursor = values[0]
		case "limit":
			if q.Limit, err = strconv.Atoi(values[0]); err != nil || q.Limit < 1 || q.Limit > maxListed {
				return protocol.Errorf(protocol.BadFrame, "limit must be an integer from 1 to %d", maxListed)
			}
		default:
			return protocol.Errorf(protocol.BadFrame, "unknown field %.40q; the list takes limit, cursor", name)
		}
	}
	hold, refused := g.reserve(r.Context(), who)
	if refused != nil {
		return refused
	}
	defer hold.Release()
	page, refused := g.rt.List(r.Context(), q)
	if refused == nil {
		body := protocol.AppendJSON(nil, page)
		hold.Resize(cap(body))
		writeEncoded(w, http.StatusOK, body)
	}
	return refused
}

func (g *Gateway) serveSession(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	id := mux.Vars(r)["id"]
	if !protocol.ValidID(id) {
		return protocol.Errorf(protocol.BadFrame, "sessionId must be %s", protocol.IDRule)
	}
	n := write
	if r.Method == http.MethodGet {
		n = read
	}
	key, err := g.authorize(who, n, id)
	if err != nil {
		return err
	}
	var row protocol.Session
	switch r.Method {
	case http.MethodDelete:
		if err = g.rt.Delete(r.Context(), key); err == nil {
			w.WriteHeader(http.StatusNoContent)
		}
		return err
	case http.MethodPatch:
		var title string
		if title, err = g.readTitle(w, r, who); err == nil {
			row, err = g.rt.Rename(r.Context(), key, title)
		}
	default:
		row, err = g.rt.Session(r.Context(), key)
	}
	if err == nil {
		writeJSON(w, http.StatusOK, row)
	}
	return err
}

func (g *Gateway) readTitle(w http.ResponseWriter, r *http.Request, who *Principal) (string, *protocol.Error) {
	members, err := g.readBody(w, r, who)
	if err != nil {
		return "", err
	}
	var title *string
	if len(members) != 1 || json.Unmarshal(members["title"], &title) != nil || title == nil {
		return "", protocol.Errorf(protocol.BadFrame, "the body must hold title, a string, and no other field")
	}
	return *title, nil
}
