package gateway

import (
	"context"
	"net/http"

	"github.com/gorilla/mux"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// sessionOf gives the key of the session that a route names, if who may do that to it.
func (g *Gateway) sessionOf(r *http.Request, who *Principal, n need) (runtime.Key, *protocol.Error) {
	id := mux.Vars(r)["id"]
	if !protocol.ValidID(id) {
		return runtime.Key{}, protocol.Errorf(protocol.BadFrame, "sessionId must be %s", protocol.IDRule)
	}
	return g.authorize(who, n, id)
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
	hold, err := g.reserve(r.Context(), who)
	if err != nil {
		return err
	}
	defer hold.Release()
	page, err := g.rt.Messages(r.Context(), key, q, hold)
	if err == nil {
		body := protocol.AppendJSON(nil, page)
		hold.Resize(cap(body))
		writeEncoded(w, http.StatusOK, body)
	}
	return err
}

func (g *Gateway) serveWriteIn(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	key, err := g.sessionOf(r, who, admin)
	if err != nil {
		return err
	}
	members, err := g.readBody(w, r, who)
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
