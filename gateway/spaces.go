package gateway

import (
	"net/http"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// namedSpace gives a request's ?space=, or "" if it has none.
func namedSpace(r *http.Request) (string, *protocol.Error) {
	if r.URL.RawQuery == "" {
		return "", nil
	}
	query, err := parseQuery(r)
	named, given := query["space"]
	switch {
	case err != nil || !given:
		return "", err
	case len(named) > 1 || named[0] == "" || len(named[0]) > nameBytes:
		return "", protocol.Errorf(protocol.BadFrame, "space must be given once, and hold 1 to %d bytes", nameBytes)
	}
	return strings.Clone(named[0]), nil
}

// withoutSpace takes ?space= out of a request, so that no route need know of it.
func withoutSpace(r *http.Request, who *Principal) *http.Request {
	if !who.named {
		return r
	}
	query := r.URL.Query()
	query.Del("space")
	r = r.Clone(r.Context())
	r.URL.RawQuery = query.Encode()
	return r
}

// enter gives who as acting in the space that was named, or as they are if none was.
func (g *Gateway) enter(who *Principal, space string) (*Principal, *protocol.Error) {
	switch {
	case who == nil || space == "":
		return who, nil
	case space != who.Space && g.cfg.Auth == nil:
		return nil, protocol.Errorf(protocol.Forbidden, "a server with no auth has one space, %s", who.Space)
	case space != who.Space && !who.Admin:
		return nil, protocol.Errorf(protocol.Forbidden, "only an admin's token may name another space")
	}
	entered := *who
	entered.Space, entered.named, entered.visiting = space, true, space != who.Space
	return &entered, nil
}

// logVisit writes the line for an act in another's space. An act is a route or the type of a frame.
func (g *Gateway) logVisit(who *Principal, act, sessionID string) {
	if who != nil && who.visiting {
		g.logAct(who, act, who.Space, sessionID)
	}
}

// logAct leaves out the space of an act in all of them.
func (g *Gateway) logAct(who *Principal, act, space, sessionID string) {
	line := g.cfg.Log.Info().Str("user", who.Sub).Str("act", act)
	if space != "" {
		line.Str("space", space)
	}
	if protocol.ValidID(sessionID) {
		line.Str("session", sessionID)
	}
	line.Msg("an admin acted in another's space")
}
