package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"mime"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/stretchr/testify/require"
)

func TestAFileIsServedSoThatItCannotRun(t *testing.T) {
	t.Parallel()
	s := serve(t, runtime.Config{}, gateway.Config{})
	const page, name = "<html><script>alert(1)</script>", "a\"; é\r\nSet-Cookie: \u202ex.html"
	for i, c := range []struct{ given, body, stored, served string }{
		{"text/html", page, "text/html", "application/octet-stream"},
		{"", page, "text/html", "application/octet-stream"},
		{"image/svg+xml", page, "image/svg+xml", "application/octet-stream"},
		{"text/javascript", page, "text/javascript", "application/octet-stream"},
		{"video/x+xml", page, "video/x+xml", "application/octet-stream"},
		{"IMAGE/PNG; a=b", page, "image/png", "image/png"},
		{"image/png", "\xff\xd8\xff a photo", "image/jpeg", "image/jpeg"},
		{"application/x-www-form-urlencoded", "%PDF-1.7", "application/pdf", "application/pdf"},
		{"text/plain", "", "text/plain", "text/plain"},
	} {
		path := fmt.Sprint("/api/sessions/a/files/f", i)
		res := s.request(http.MethodPut, path+"?name="+url.QueryEscape(name), c.body, http.Header{"Content-Type": {c.given}})
		answer, _ := io.ReadAll(res.Body)
		require.NoError(t, res.Body.Close())
		require.Equal(t, http.StatusCreated, res.StatusCode, "%s", answer)
		require.Contains(t, string(answer), `"mediaType":"`+c.stored+`"`)

		res = s.request(http.MethodGet, path, "", nil)
		body, _ := io.ReadAll(res.Body)
		require.NoError(t, res.Body.Close())
		require.Equal(t, c.body, string(body))
		require.Equal(t, c.served, res.Header.Get("Content-Type"))
		require.Equal(t, "nosniff", res.Header.Get("X-Content-Type-Options"))
		require.Contains(t, res.Header.Get("Content-Security-Policy"), "sandbox;")
		disposition, params, err := mime.ParseMediaType(res.Header.Get("Content-Disposition"))
		require.NoError(t, err)
		require.Equal(t, "attachment "+`a"; éSet-Cookie: x.html`, disposition+" "+params["filename"])
	}
}

func TestAFilePastTheLimitIsRefusedWithoutItsBody(t *testing.T) {
	t.Parallel()
	s := serve(t, runtime.Config{}, gateway.Config{})
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	_, _ = fmt.Fprintf(conn, "PUT /api/sessions/a/files/f HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", 20<<20+1)
	res, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer res.Body.Close()
	require.Equal(t, http.StatusRequestEntityTooLarge, res.StatusCode)
}

func TestABadFileGetsAnErrorThatNamesTheCause(t *testing.T) {
	t.Parallel()
	s := serve(t, runtime.Config{}, gateway.Config{})
	const file, prompt = "PUT /files/f", "POST /prompt"
	for _, c := range [][3]string{
		{file, "abc", `201 {"fileId":"f","mediaType":"text/plain","bytes":3}`},
		{file, "abc", "201"},
		{file, "abd", "409 .*other bytes"},
		{file + "?title=a", "abc", "400 .*only name"},
		{file + "2?name=" + strings.Repeat("x", 1025), "abc", "413 .*name is 1025"},
		{"PUT /files/a%20b", "abc", "400 .*fileId must"},
		{"GET /files/other", "", "404 .*no file other"},
		{prompt, `{"files":[]}`, "400 .*text or files"},
		{prompt, `{"files":{}}`, "400 .*an array"},
		{prompt, `{"files":["f"]}`, `400 .*files\[0\]: expected`},
		{prompt, `{"files":[{"fileId":"f"},{"fileId":"g"}]}`, "404 .*no file g"},
		{prompt, `{"files":[{"url":"data:,x","mediaType":"text/plain"}]}`, "400 .*https"},
		{prompt, `{"files":[{"url":"https://example.com/a"}]}`, "400 .*mediaType"},
		{prompt, `{"files":[` + strings.Repeat(`{"fileId":"f"},`, 32) + `{"fileId":"f"}]}`, "413 .*limit of 32"},
		{prompt, `{"files":[{"fileId":"f","name":"ignored"},{"url":"https://example.com/a","mediaType":"image/png"}]}`, "202"},
		{"POST /messages", `{"runId":"w","ifBusy":"interrupt","messages":[{"role":"user","files":[{"fileId":"g"}]}]}`, "404 .*no file g"},
		{"POST /messages", `{"runId":"w","ifBusy":"interrupt","messages":[{"role":"user","files":[{"fileId":"f"}]},{"role":"assistant","files":[{"fileId":"f"}]}]}`, "20"},
		{"GET /messages?limit=2", "", `200 .*"role":"user"[^{]*{"fileId":"f","mediaType".*"role":"assistant"[^{]*{"fileId":"f","mediaType"`},
		{"GET /history?before=9", "", `200 .*"files":\[{"fileId":"f","mediaType":"text/plain","bytes":3},{"url":"https://example.com/a",`},
	} {
		method, path, _ := strings.Cut(c[0], " ")
		status, answer := s.do(method, "/api/sessions/a"+path, c[1])
		require.Regexp(t, "^"+c[2], fmt.Sprint(status, " ", answer), "%.80s %.80s", c[0], c[1])
	}
}
