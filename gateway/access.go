package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// Principal is a verified user, and what they may do.
type Principal struct {
	// Sub names the user. It is required.
	Sub string
	// Space holds the user's sessions. The default is "user:" and Sub.
	Space string
	// Sessions, unless nil, holds the only session ids that the user may touch.
	Sessions []string
	ReadOnly bool
	// Admin lets the user act in any space, and use the admin routes. It excludes Sessions and ReadOnly.
	Admin bool
	// Expires ends the user's streams, but not their runs. The zero time never comes.
	Expires time.Time
	// Claims, unless nil, is a JSON object of all that the login says of the user. The hook and agents get it.
	Claims json.RawMessage

	// named says that Space came from ?space=, and visiting that it is not the token's own.
	named, visiting bool
}

func (p *Principal) access() string {
	switch {
	case p.Admin:
		return "admin"
	case p.ReadOnly:
		return "read"
	}
	return "write"
}

// Credentials are what a client showed.
type Credentials struct {
	// Token is from "Authorization: Bearer" or from an auth frame, or empty.
	Token string
	// Request is there for a login that uses cookies. It is nil for an auth frame. Requests
	// from pages that only the allowed origin "*" lets in have had their cookies removed.
	Request *http.Request
}

// Authenticator verifies credentials. It gives nil and no error if there are none:
// a socket may then send an auth frame. The text of an error goes to the client,
// under the code "unauthorized" unless it is a [*protocol.Error].
type Authenticator func(ctx context.Context, c Credentials) (*Principal, error)

// nameBytes bounds a sub and a space, which go into keys and into events.
const nameBytes = 512

// identify gives the user behind a request, or nil if it names none, and the space that it names.
func (g *Gateway) identify(r *http.Request) (who *Principal, space string, err *protocol.Error) {
	if space, err = namedSpace(r); err == nil {
		who, err = g.userOf(r)
	}
	if err == nil {
		who, err = g.enter(who, space)
	}
	return who, space, err
}

func (g *Gateway) userOf(r *http.Request) (*Principal, *protocol.Error) {
	c := Credentials{Request: r}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		c.Token = strings.TrimSpace(token)
	}
	return g.verify(r.Context(), c)
}

func (g *Gateway) verify(ctx context.Context, c Credentials) (*Principal, *protocol.Error) {
	if g.cfg.Auth == nil {
		if c.Token != "" {
			g.hourlyLog.Warn().Msg(`a client sent a token, but no login is set up, so each user is "local"; set HOLDFAST_JWT_SECRET or --jwks-url`)
		}
		return g.implicit, nil
	}
	verified, err := g.cfg.Auth(ctx, c)
	if refused, ok := errors.AsType[*protocol.Error](err); ok {
		return nil, refused
	} else if err != nil {
		return nil, protocol.Errorf(protocol.Unauthorized, "%v", err)
	} else if verified == nil {
		return nil, nil
	}
	who := *verified
	if who.Sub == "" || len(who.Sub) > nameBytes || len(who.Space) > nameBytes {
		return nil, protocol.Errorf(protocol.Unauthorized, "sub is required, and sub and space hold at most %d bytes each", nameBytes)
	}
	if who.Admin && (who.Sessions != nil || who.ReadOnly) {
		return nil, protocol.Errorf(protocol.Unauthorized, "an admin's token cannot be limited to some sessions, or to reading")
	}
	if who.Space == "" {
		who.Space = "user:" + who.Sub
	}
	if who.expired() {
		return nil, errExpired
	}
	return &who, nil
}

var (
	errAnonymous = protocol.Errorf(protocol.Unauthorized, "this server needs a token, in an auth frame or as Authorization: Bearer")
	errExpired   = protocol.Errorf(protocol.Unauthorized, "the token has expired; get a new one")
)

func (p *Principal) expired() bool { return !p.Expires.IsZero() && !time.Now().Before(p.Expires) }

// need is what an operation does to a session.
type need int

const (
	read need = iota
	write
	admin
)

// authorize is the one place that decides access, for each frame and each route.
// It gives the session's key. An empty id asks about the space as a whole.
func (g *Gateway) authorize(who *Principal, n need, sessionID string) (runtime.Key, *protocol.Error) {
	var err *protocol.Error
	switch {
	case who == nil:
		err = errAnonymous
	case who.expired():
		err = errExpired
	case sessionID != "" && !who.allows(sessionID):
		err = errNotAllowed(sessionID)
	case n == admin && !who.Admin:
		err = protocol.Errorf(protocol.Forbidden, "this needs an admin's token")
	case n == write && who.ReadOnly:
		err = protocol.Errorf(protocol.Forbidden, "the token is read-only")
	default:
		return runtime.Key{Space: who.Space, ID: sessionID}, g.quotas.spend(who)
	}
	return runtime.Key{}, err
}

func (p *Principal) allows(sessionID string) bool {
	return p.Sessions == nil || slices.Contains(p.Sessions, sessionID)
}

func errNotAllowed(sessionID string) *protocol.Error {
	return protocol.Errorf(protocol.Forbidden, "the token does not allow session %s", sessionID)
}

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
