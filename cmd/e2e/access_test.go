package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	gojwt "github.com/golang-jwt/jwt/v5"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/jwt"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

const accessSecret = "a secret of the tests, and long enough"

func serveWithAuth(t testing.TB, args ...string) *testkit.Server {
	return testkit.Serve(t, []string{"HOLDFAST_JWT_SECRET=" + accessSecret}, args...)
}

// tokenOf signs a token that lasts an hour, unless who says otherwise.
func tokenOf(t testing.TB, who gateway.Principal) string {
	if who.Expires.IsZero() {
		who.Expires = time.Now().Add(time.Hour)
	}
	token, err := jwt.Sign(jwt.Config{Secret: []byte(accessSecret)}, who)
	require.NoError(t, err)
	return token
}

func bearer(token string) []string { return []string{"Authorization", "Bearer " + token} }

func asUser(t testing.TB, sub string) []string {
	return bearer(tokenOf(t, gateway.Principal{Sub: sub}))
}

func asAdmin(t testing.TB) []string {
	return bearer(tokenOf(t, gateway.Principal{Sub: "root", Admin: true}))
}

func authOf(token string) protocol.Frame { return protocol.Frame{Type: protocol.Auth, Token: token} }

// codeOf gives an answer's error code, or "" if it is no error.
func codeOf(answer string) protocol.Code {
	var refusal protocol.Error
	_ = json.Unmarshal([]byte(answer), &refusal)
	return refusal.Code
}

// handshake asks for a WebSocket, hangs up, and gives the status.
func handshake(t *testing.T, server *testkit.Server, headers ...string) int {
	opts := &websocket.DialOptions{HTTPHeader: http.Header{}}
	for i := 0; i < len(headers); i += 2 {
		opts.HTTPHeader.Set(headers[i], headers[i+1])
	}
	conn, resp, err := websocket.Dial(t.Context(), server.URL+"/ws", opts) //nolint:bodyclose // the library owns the body
	require.NotNil(t, resp, "%v", err)
	if err == nil {
		_ = conn.CloseNow()
	}
	return resp.StatusCode
}

// accessOp is a frame or a route. In its text, SID, APPROVAL and SPACE stand for those of a session of Alice's.
// A path that does not start with /api is below /api/sessions.
type accessOp struct {
	frame              string
	method, path, body string
	// writes is set if it changes the session, shows if its answer holds the prompt, and
	// findsNothing if it is an error for a session that does not exist.
	writes, shows, findsNothing bool
	// wholeSpace is set if it names no session, and adminOnly if it needs an admin.
	wholeSpace, adminOnly bool
	// keepsRow is set if what it writes does not show in the session's row.
	keepsRow bool
	// runsTool is set if it needs a call that waits for Alice's browser, CALL, and forks if it needs a run that has ended.
	runsTool, forks bool
}

// setup gives the prompt for the operation's session, and the type of the event at which its run rests.
func (op accessOp) setup(id string) (prompt, restsAt string) {
	command, restsAt := "/approve", protocol.ApprovalRequested
	if op.runsTool {
		command, restsAt = "/browser", protocol.ToolCall
	} else if op.forks {
		command, restsAt = "/fail", protocol.RunFailed
	}
	return `{"runId":"r1","text":"` + command + ` private-` + id + `","tools":[{"name":"locate"}]}`, restsAt
}

func (op accessOp) url() string {
	if strings.HasPrefix(op.path, "/api") {
		return op.path
	}
	return "/api/sessions" + op.path
}

// accessTry is one try of an operation.
type accessTry struct {
	server *testkit.Server
	token  string
	// space is named with ?space=, unless it is empty.
	space string
	names *strings.Replacer
	// stir changes the session and back. It then changes one that the token may see, and gives the mark of that.
	stir func() (mark string)
}

func (a accessTry) url(path string) string {
	switch path = a.server.URL + a.names.Replace(path); {
	case a.space == "" || strings.Contains(path, "space="):
		return path
	case strings.Contains(path, "?"):
		return path + "&space=" + a.space
	}
	return path + "?space=" + a.space
}

// watch gives what a watch is sent while its session changes.
func (a accessTry) watch(next func() string) (seen string) {
	for mark := a.stir(); !strings.Contains(seen, mark); {
		seen += next()
	}
	return seen
}

func accessOps() map[string]accessOp {
	const approve = `"approvalId":"APPROVAL","approved":false`
	const claim = `"callId":"CALL","claimId":"tab"`
	return map[string]accessOp{
		"resume":         {frame: `{"type":"resume","sessionId":"SID"}`, shows: true},
		"history":        {frame: `{"type":"history","sessionId":"SID","before":99}`, shows: true},
		"prompt":         {frame: `{"type":"prompt","sessionId":"SID","text":"/stream 1 0"}`, writes: true},
		"cancel":         {frame: `{"type":"cancel","sessionId":"SID"}`, writes: true},
		"approve":        {frame: `{"type":"approve","sessionId":"SID",` + approve + `}`, writes: true, findsNothing: true},
		"claim":          {frame: `{"type":"claim","sessionId":"SID",` + claim + `}`, writes: true, runsTool: true},
		"result":         {frame: `{"type":"result","sessionId":"SID",` + claim + `}`, writes: true, runsTool: true, findsNothing: true},
		"POST claim":     {method: "POST", path: "/SID/claim", body: `{` + claim + `}`, writes: true, runsTool: true},
		"POST result":    {method: "POST", path: "/SID/result", body: `{` + claim + `}`, writes: true, runsTool: true, findsNothing: true},
		"POST fork":      {method: "POST", path: "/SID/fork", body: `{"sessionId":"copy"}`, writes: true, keepsRow: true, forks: true, shows: true, findsNothing: true},
		"GET events":     {method: "GET", path: "/SID/events", shows: true},
		"GET history":    {method: "GET", path: "/SID/history?before=99", shows: true},
		"GET list":       {method: "GET", path: "?limit=1000", shows: true, wholeSpace: true},
		"GET row":        {method: "GET", path: "/SID", shows: true, findsNothing: true},
		"POST prompt":    {method: "POST", path: "/SID/prompt", body: `{"text":"/stream 1 0"}`, writes: true},
		"POST cancel":    {method: "POST", path: "/SID/cancel", writes: true},
		"POST approve":   {method: "POST", path: "/SID/approve", body: `{` + approve + `}`, writes: true, findsNothing: true},
		"PATCH row":      {method: "PATCH", path: "/SID", body: `{"title":"mine now"}`, writes: true, findsNothing: true},
		"watch":          {frame: `{"type":"watch"}`, shows: true, wholeSpace: true},
		"unwatch":        {frame: `{"type":"unwatch"}`, wholeSpace: true},
		"GET watch":      {method: "GET", path: "/api/watch", shows: true, wholeSpace: true},
		"GET filtered":   {method: "GET", path: "?status=waiting", shows: true, wholeSpace: true},
		"PUT row":        {method: "PUT", path: "/SID", body: `{"metadata":{"mine":"now"}}`, writes: true},
		"PUT admin key":  {method: "PUT", path: "/SID", body: `{"metadata":{"admin.plan":"gold"}}`, writes: true, adminOnly: true},
		"GET all spaces": {method: "GET", path: "/api/admin/sessions?limit=1000", shows: true, wholeSpace: true, adminOnly: true},
		"DELETE space":   {method: "DELETE", path: "/api/admin/space?space=SPACE", writes: true, wholeSpace: true, adminOnly: true},
		"GET messages":   {method: "GET", path: "/SID/messages", shows: true},
		"POST messages":  {method: "POST", path: "/SID/messages", body: `{"runId":"in","ifBusy":"interrupt","messages":[{"role":"user","text":"hi"}]}`, writes: true, adminOnly: true},
		"GET file":       {method: "GET", path: "/SID/files/hers", shows: true, findsNothing: true},
		"PUT file":       {method: "PUT", path: "/SID/files/mine", body: "x", writes: true, keepsRow: true},
		"DELETE row":     {method: "DELETE", path: "/SID", writes: true},
	}
}

// try does the operation with a token, and gives its error code and all that it got to see.
func (op accessOp) try(t *testing.T, a accessTry) (protocol.Code, string) {
	if op.frame != "" {
		return op.tryFrame(t, a)
	}
	req, err := http.NewRequestWithContext(t.Context(), op.method, a.url(op.url()), strings.NewReader(a.names.Replace(op.body)))
	require.NoError(t, err)
	if a.token != "" {
		req.Header.Set("Authorization", "Bearer "+a.token)
	}
	resp, err := (&http.Client{Timeout: testkit.Patience}).Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	var seen json.RawMessage
	if resp.Header.Get("Content-Type") == "text/event-stream" {
		stream := testkit.NewStream(t, resp)
		if ack, _ := stream.Next(); op.wholeSpace {
			seen = []byte(a.watch(func() string {
				m, ok := stream.Next()
				require.True(t, ok)
				return m.Data
			}))
		} else if !strings.Contains(ack.Data, `"head":-1`) {
			seen = protocol.AppendJSON(nil, stream.Until(rtest.Is(protocol.ApprovalRequested)))
		}
	} else if resp.StatusCode != http.StatusNoContent {
		require.NoError(t, json.NewDecoder(resp.Body).Decode(&seen))
	}
	code := codeOf(string(seen))
	if status, refused := map[protocol.Code]int{protocol.Unauthorized: 401, protocol.Forbidden: 403, protocol.NotFound: 404}[code]; refused {
		require.Equal(t, status, resp.StatusCode)
	}
	return code, string(seen)
}

func (op accessOp) tryFrame(t *testing.T, a accessTry) (protocol.Code, string) {
	socket, token := testkit.Dial(t, a.url("/ws"), nil), a.token
	defer socket.CloseNow() //nolint:errcheck // it may be closed already
	require.Equal(t, "required", socket.Hello.Auth)
	// The frame is sent without waiting, as an intruder would send it.
	if token != "" {
		socket.Send(authOf(token))
	}
	_ = socket.Write(t.Context(), websocket.MessageText, []byte(a.names.Replace(op.frame)))
	if token != "" {
		if answer := socket.Answer(); answer.Error != nil {
			_, err := socket.Receive()
			require.Equal(t, websocket.StatusCode(protocol.CloseUnauthorized), websocket.CloseStatus(err))
			return answer.Code, answer.Raw
		}
	}
	answer := socket.Answer()
	if op.wholeSpace && op.shows && answer.Error == nil {
		return "", a.watch(func() string { return socket.Next().Raw })
	}
	if answer.Head != nil && *answer.Head >= 0 {
		socket.Until(atSeq(*answer.Head))
	}
	socket.Ask(`{"type":"ping"}`)
	return codeOf(answer.Raw), answer.Raw + string(protocol.AppendJSON(nil, socket.Events))
}

// badTokens claim to be Alice's.
func badTokens(t *testing.T) map[string]string {
	claims := gojwt.MapClaims{"sub": "alice", "exp": time.Now().Add(time.Hour).Unix()}
	forged, err := gojwt.NewWithClaims(gojwt.SigningMethodHS256, claims).SignedString([]byte(accessSecret + "?"))
	require.NoError(t, err)
	unsigned, err := gojwt.NewWithClaims(gojwt.SigningMethodNone, claims).SignedString(gojwt.UnsafeAllowNoneSignatureType)
	require.NoError(t, err)
	return map[string]string{
		"wrongly signed": forged, "unsigned": unsigned,
		"admin of some sessions": tokenOf(t, gateway.Principal{Sub: "alice", Admin: true, Sessions: []string{"another"}}),
		"expired":                tokenOf(t, gateway.Principal{Sub: "alice", Expires: time.Now().Add(-time.Second)}),
	}
}

// accessOf gives a holder's token, the space that it names, the code that it must get, and whether it reaches the session.
func accessOf(holder string, op accessOp, space, id string) (who gateway.Principal, named string, want protocol.Code, reaches bool) {
	who, reaches = gateway.Principal{Sub: "alice", Space: space}, true
	forbidden := false
	switch holder {
	case "read-only":
		who.ReadOnly, forbidden = true, op.writes
	case "listed":
		who.Sessions = []string{"another", "copy", id}
	case "unlisted":
		who.Sessions, reaches, forbidden = []string{"another", "copy", id + "x", id[1:]}, false, !op.wholeSpace
	case "other user":
		who, reaches = gateway.Principal{Sub: "bob", Space: "bob"}, false
	case "other user naming the space":
		who, named, forbidden = gateway.Principal{Sub: "bob", Space: "bob"}, space, true
	case "admin":
		who, named, forbidden = gateway.Principal{Sub: "root", Space: "root", Admin: true}, space, op.runsTool
	case "admin at home":
		who, reaches = gateway.Principal{Sub: "root", Space: "root", Admin: true}, op.adminOnly && op.wholeSpace
	}
	if forbidden || op.adminOnly && !who.Admin {
		return who, named, protocol.Forbidden, false
	} else if !reaches && op.findsNothing {
		want = protocol.NotFound
	}
	return who, named, want, reaches
}

func TestEachFrameAndRouteGivesEachTokenWhatItAllowsAndNoMore(t *testing.T) {
	t.Parallel()
	server, bad, root := serveWithAuth(t, "--max-runs-per-user", "1000"), badTokens(t), asAdmin(t)
	bad["none"] = ""
	holders := append(slices.Collect(maps.Keys(bad)), "read-only", "listed", "unlisted", "other user", "other user naming the space", "admin", "admin at home", "owner")
	sessionOf := func(op, holder string) string { return strings.ReplaceAll(op+":"+holder+":", " ", "-") }

	// Each pair has a space of its own, with one session, whose run rests.
	for name, op := range accessOps() {
		for _, holder := range holders {
			id := sessionOf(name, holder)
			prompt, _ := op.setup(id)
			alice := bearer(tokenOf(t, gateway.Principal{Sub: "alice", Space: "of-" + id}))
			status, body := server.Do("POST", "/api/sessions/"+id+"/prompt", prompt, alice...)
			require.Equal(t, http.StatusAccepted, status, body)
			if name == "GET file" {
				status, body = server.Do("PUT", "/api/sessions/"+id+"/files/hers", `"private-`+id+`"`, alice...)
				require.Equal(t, http.StatusCreated, status, body)
			}
		}
	}

	for name, op := range accessOps() {
		for _, holder := range holders {
			t.Run(name+"/"+holder, func(t *testing.T) {
				id := sessionOf(name, holder)
				space := "of-" + id
				row := "/api/sessions/" + id + "?space=" + space
				stream := server.Stream("/api/sessions/"+id+"/events?space="+space, root...)
				_, restsAt := op.setup(id)
				rest := rtest.All(stream.Until(rtest.Is(restsAt)), restsAt)[0]
				require.NoError(t, stream.Close())

				who, named, want, reaches := accessOf(holder, op, space, id)
				token, isBad := bad[holder]
				if isBad {
					named, want, reaches = space, protocol.Unauthorized, false
				} else {
					token = tokenOf(t, who)
				}
				stir := func() string {
					server.Do("PATCH", row, `{"metadata":{"stirred":"yes"}}`, root...)
					server.Do("PATCH", row, `{"metadata":{"stirred":null}}`, root...)
					server.Do("PUT", "/api/sessions/another?space="+cmp.Or(named, who.Space), `{"title":"after `+id+`"}`, root...)
					return "after " + id
				}
				_, before := server.Do("GET", row, "", root...)
				code, seen := op.try(t, accessTry{server, token, named, strings.NewReplacer("SID", id, "APPROVAL", rest.ApprovalID, "CALL", rest.CallID, "SPACE", space), stir})
				_, after := server.Do("GET", row, "", root...)
				require.Equal(t, want, code, seen)
				require.Equal(t, reaches && op.writes && !op.keepsRow, before != after, "whether the session changed:\n%s%s", before, after)
				if !reaches {
					require.NotContains(t, seen, "private-")
				} else if op.shows {
					require.Contains(t, seen, "private-"+id)
				}
				if !who.Admin {
					require.NotContains(t, seen, "threadIds")
				}
			})
		}
	}
}

func TestAForkNeedsAccessToItsNewID(t *testing.T) {
	t.Parallel()
	onlyA := bearer(tokenOf(t, gateway.Principal{Sub: "alice", Sessions: []string{"a"}}))
	status, body := serveWithAuth(t).Do("POST", "/api/sessions/a/fork", `{"sessionId":"b"}`, onlyA...)
	require.Equal(t, http.StatusForbidden, status)
	require.Contains(t, body, "session b")
}

func TestWhatNamesNoSessionStillRefusesABadToken(t *testing.T) {
	t.Parallel()
	server := serveWithAuth(t)
	for name, token := range badTokens(t) {
		require.Equal(t, http.StatusUnauthorized, handshake(t, server, bearer(token)...), name)
		status, _ := server.Do("GET", "/api/hello", "", bearer(token)...)
		require.Equal(t, http.StatusUnauthorized, status, name)
	}
	for _, auth := range [][]string{nil, asUser(t, "alice"), asAdmin(t)} {
		status, _ := server.Do("POST", "/api/claim", `{"call":"c"}`, auth...)
		require.Equal(t, http.StatusUnauthorized, status, "no token stands in for a ticket")
	}
	for _, path := range []string{"/api/hello", "/ws"} {
		status, _ := server.Do("GET", path+"?space=user:bob", "", asUser(t, "alice")...)
		require.Equal(t, http.StatusForbidden, status, path)
	}
	anonymous := server.Dial()
	require.Equal(t, protocol.Unauthorized, codeOf(anonymous.Ask(`{"type":"leave","sessionId":"a"}`).Raw))
	require.JSONEq(t, `{"type":"pong","heads":{}}`, anonymous.Ask(`{"type":"ping"}`).Raw)

	token := tokenOf(t, gateway.Principal{Sub: "alice", ReadOnly: true})
	status, _ := server.Do("GET", "/api/sessions?token="+token+"&access_token="+token, "")
	require.Equal(t, http.StatusUnauthorized, status)
	reader := server.Dial(bearer(token)...)
	require.Equal(t, "accepted alice user:alice", reader.Hello.Auth+" "+reader.Hello.Sub+" "+reader.Hello.Space)
	reader.Do(`{"type":"leave","sessionId":"a"}`)
	for _, path := range []string{"/", "/healthz", "/readyz", "/api/hello"} {
		status, _ := server.Do("GET", path, "")
		require.Equal(t, http.StatusOK, status, path)
	}
}

func requireKeysApart(t *testing.T, server *testkit.Server) {
	subs := []string{"a", "A", "a:b", "a:", "a/b", "a|b", "a\x00", "a\x00\x01", "a\x00\x01b", "a\x00\xc3\xbf", "a\\x00", "a b", "a ", "a%", "a_",
		"user:a", "\u00e9", "e\u0301", "a' OR ''='", strings.Repeat("a", 512), strings.Repeat("a", 511) + "b"}
	ids := []string{"c", "C", "b:c", ":c", "bc", "b", "c.", strings.Repeat("c", 128)}
	users := []gateway.Principal{{Sub: "a", Space: "a"}, {Sub: "a", Space: "user"}, {Sub: "a", Space: "user:"}}
	for _, sub := range subs {
		users = append(users, gateway.Principal{Sub: sub})
	}
	for i, who := range users {
		socket := server.Dial(bearer(tokenOf(t, who))...)
		for _, id := range ids {
			socket.Send(promptOf(id, "r1", fmt.Sprintf("/stream 1 0 of %d in %s", i, id)))
		}
		for range ids {
			answer := socket.Answer()
			require.True(t, answer.Error == nil && *answer.Seq == 0, "%q: %s", who.Sub, answer.Raw)
		}
	}
	for i, who := range users {
		auth := bearer(tokenOf(t, who))
		var page protocol.SessionPage
		_, list := server.Do("GET", "/api/sessions", "", auth...)
		require.NoError(t, json.Unmarshal([]byte(list), &page))
		require.Len(t, page.Sessions, len(ids), "%q", who.Sub)
		for _, id := range ids {
			_, history := server.Do("GET", "/api/sessions/"+id+"/history?before=99", "", auth...)
			require.Contains(t, history, fmt.Sprintf(` of %d in %s"`, i, id))
			require.Equal(t, 1, strings.Count(history, `"message.user"`))
		}
		// Those that follow show that this erases nothing of theirs.
		status, _ := server.Do("DELETE", "/api/sessions/c", "", auth...)
		require.Equal(t, http.StatusNoContent, status)
	}
}

func TestIDsAndSubjectsBuiltToCollideStayApart(t *testing.T) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { requireKeysApart(t, serveWithAuth(t)) })
	t.Run("postgres", func(t *testing.T) { requireKeysApart(t, serveWithAuth(t, "--store", pgtest.URL(t))) })
}
