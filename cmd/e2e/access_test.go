package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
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

// accessOp is a frame or a route. In its text, SID and APPROVAL stand for those of a session of Alice's.
type accessOp struct {
	frame              string
	method, path, body string
	// writes is set if it changes the session, shows if its answer holds the prompt, and
	// findsNothing if it is an error for a session that does not exist.
	writes, shows, findsNothing bool
}

func accessOps() map[string]accessOp {
	const approve = `"approvalId":"APPROVAL","approved":false`
	return map[string]accessOp{
		"resume":       {frame: `{"type":"resume","sessionId":"SID"}`, shows: true},
		"history":      {frame: `{"type":"history","sessionId":"SID","before":99}`, shows: true},
		"prompt":       {frame: `{"type":"prompt","sessionId":"SID","text":"/stream 1 0"}`, writes: true},
		"cancel":       {frame: `{"type":"cancel","sessionId":"SID"}`, writes: true},
		"approve":      {frame: `{"type":"approve","sessionId":"SID",` + approve + `}`, writes: true, findsNothing: true},
		"GET events":   {method: "GET", path: "/SID/events", shows: true},
		"GET history":  {method: "GET", path: "/SID/history?before=99", shows: true},
		"GET list":     {method: "GET", path: "?limit=1000", shows: true},
		"GET row":      {method: "GET", path: "/SID", shows: true, findsNothing: true},
		"POST prompt":  {method: "POST", path: "/SID/prompt", body: `{"text":"/stream 1 0"}`, writes: true},
		"POST cancel":  {method: "POST", path: "/SID/cancel", writes: true},
		"POST approve": {method: "POST", path: "/SID/approve", body: `{` + approve + `}`, writes: true, findsNothing: true},
		"PATCH row":    {method: "PATCH", path: "/SID", body: `{"title":"mine now"}`, writes: true, findsNothing: true},
		"DELETE row":   {method: "DELETE", path: "/SID", writes: true},
	}
}

// try does the operation with a token, and gives its error code and all that it got to see.
func (op accessOp) try(t *testing.T, server *testkit.Server, token string, names *strings.Replacer) (protocol.Code, string) {
	if op.frame != "" {
		return op.tryFrame(t, server, token, names)
	}
	req, err := http.NewRequestWithContext(t.Context(), op.method, server.URL+"/api/sessions"+names.Replace(op.path), strings.NewReader(names.Replace(op.body)))
	require.NoError(t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := (&http.Client{Timeout: testkit.Patience}).Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	var seen json.RawMessage
	if resp.Header.Get("Content-Type") == "text/event-stream" {
		stream := testkit.NewStream(t, resp)
		if ack, _ := stream.Next(); !strings.Contains(ack.Data, `"head":-1`) {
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

func (op accessOp) tryFrame(t *testing.T, server *testkit.Server, token string, names *strings.Replacer) (protocol.Code, string) {
	socket := server.Dial()
	defer socket.CloseNow() //nolint:errcheck // it may be closed already
	require.Equal(t, "required", socket.Hello.Auth)
	// The frame is sent without waiting, as an intruder would send it.
	if token != "" {
		socket.Send(authOf(token))
	}
	_ = socket.Write(t.Context(), websocket.MessageText, []byte(names.Replace(op.frame)))
	if token != "" {
		if answer := socket.Answer(); answer.Error != nil {
			_, err := socket.Receive()
			require.Equal(t, websocket.StatusCode(protocol.CloseUnauthorized), websocket.CloseStatus(err))
			return answer.Code, answer.Raw
		}
	}
	answer := socket.Answer()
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
		"expired": tokenOf(t, gateway.Principal{Sub: "alice", Expires: time.Now().Add(-time.Second)}),
	}
}

func TestEachFrameAndRouteGivesEachTokenWhatItAllowsAndNoMore(t *testing.T) {
	t.Parallel()
	server, bad, alice := serveWithAuth(t, "--max-runs-per-user", "1000"), badTokens(t), asUser(t, "alice")
	bad["none"] = ""
	holders := []string{"none", "expired", "wrongly signed", "unsigned", "read-only", "listed", "unlisted", "other user", "owner"}
	sessionOf := func(op, holder string) string { return strings.ReplaceAll(op+":"+holder, " ", "-") }

	// Each pair has a session of its own, which rests at an approval.
	owner, approvals := server.Dial(alice...), map[string]string{}
	for op := range accessOps() {
		for _, holder := range holders {
			owner.Do(promptOf(sessionOf(op, holder), "r1", "/approve private-"+sessionOf(op, holder)))
		}
	}
	owner.Until(func(e protocol.Event) bool {
		if e.Type == protocol.ApprovalRequested {
			approvals[e.SessionID] = e.Data.ApprovalID
		}
		return len(approvals) == len(accessOps())*len(holders)
	})

	for name, op := range accessOps() {
		for _, holder := range holders {
			t.Run(name+"/"+holder, func(t *testing.T) {
				id := sessionOf(name, holder)
				token, isBad := bad[holder]
				who, want, reaches := gateway.Principal{Sub: "alice"}, protocol.Code(""), !isBad
				switch {
				case isBad:
					want = protocol.Unauthorized
				case holder == "read-only":
					if who.ReadOnly = true; op.writes {
						want, reaches = protocol.Forbidden, false
					}
				case holder == "listed":
					who.Sessions = []string{"another", id}
				case holder == "unlisted":
					if who.Sessions, reaches = []string{"another", id + "x", id[1:]}, false; name != "GET list" {
						want = protocol.Forbidden
					}
				case holder == "other user":
					if who.Sub, reaches = "bob", false; op.findsNothing {
						want = protocol.NotFound
					}
				}
				if !isBad {
					token = tokenOf(t, who)
				}
				_, before := server.Do("GET", "/api/sessions/"+id, "", alice...)
				code, seen := op.try(t, server, token, strings.NewReplacer("SID", id, "APPROVAL", approvals[id]))
				_, after := server.Do("GET", "/api/sessions/"+id, "", alice...)
				require.Equal(t, want, code, seen)
				require.Equal(t, reaches && op.writes, before != after, "whether the session changed:\n%s%s", before, after)
				if !reaches {
					require.NotContains(t, seen, "private-")
				} else if op.shows {
					require.Contains(t, seen, "private-"+id)
				}
			})
		}
	}
}

func TestWhatNamesNoSessionStillRefusesABadToken(t *testing.T) {
	t.Parallel()
	server := serveWithAuth(t)
	for name, token := range badTokens(t) {
		require.Equal(t, http.StatusUnauthorized, handshake(t, server, bearer(token)...), name)
		status, _ := server.Do("GET", "/api/hello", "", bearer(token)...)
		require.Equal(t, http.StatusUnauthorized, status, name)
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
