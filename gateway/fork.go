package gateway

import (
	"net/http"

	"github.com/gorilla/mux"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// forkBytes is about what a fork holds in memory. It counts against its user's budget, which so bounds their forks at once.
const forkBytes = 4 << 20

func (g *Gateway) serveFork(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	id := mux.Vars(r)["id"]
	if !protocol.ValidID(id) {
		return protocol.Errorf(protocol.BadFrame, "the URL's session id must be %s", protocol.IDRule)
	}
	from, err := g.authorize(who, write, id)
	if err != nil {
		return err
	}
	members, err := g.readBody(w, r, who)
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
