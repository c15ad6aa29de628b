//go:build unix

package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// nginx runs the configuration of docs/operations.md, with only addresses, paths and one time-out changed.
type nginx struct {
	t          *testing.T
	url, dir   string
	site       string
	client     *http.Client
	process    *os.Process
	generation int
}

func startNginx(t *testing.T, server *testkit.Server) *nginx {
	program := needProgram(t, "nginx")
	// httptest lends its certificate, a client that trusts it, and a free port.
	lender := httptest.NewUnstartedServer(nil)
	lender.EnableHTTP2 = true
	lender.StartTLS()
	lender.Close()
	certificate := lender.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	require.NoError(t, err)
	pemFile := func(kind string, der []byte) string {
		return agentFile(t, "tls.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	n := &nginx{t: t, url: lender.URL, dir: t.TempDir(), site: operationsBlock(t, "nginx"), client: lender.Client()}
	n.client.Timeout = testkit.Patience
	for from, to := range map[string]string{
		"listen 443":     "listen " + lender.Listener.Addr().(*net.TCPAddr).String(),
		"127.0.0.1:8080": strings.TrimPrefix(server.URL, "http://"),
		"/etc/letsencrypt/live/chat.example.com/fullchain.pem": pemFile("CERTIFICATE", certificate.Certificate[0]),
		"/etc/letsencrypt/live/chat.example.com/privkey.pem":   pemFile("PRIVATE KEY", key),
		"proxy_read_timeout 80s":                               "proxy_read_timeout 4s", // four heartbeats, as there
	} {
		require.Contains(t, n.site, from)
		n.site = strings.ReplaceAll(n.site, from, to)
	}
	n.configure(func() {
		cmd := instance.Command{Args: []string{program, "-p", n.dir, "-e", "stderr", "-c", "nginx.conf"}}.Cmd()
		cmd.Stderr, cmd.SysProcAttr = t.Output(), nil // a master that is killed leaves its workers behind
		require.NoError(t, cmd.Start())
		n.process = cmd.Process
		t.Cleanup(func() {
			_ = cmd.Process.Signal(syscall.SIGTERM)
			_ = cmd.Wait()
		})
	})
	return n
}

// configure writes the next generation of the configuration, has nginx load it, and waits until that answers.
func (n *nginx) configure(load func()) {
	n.generation++
	config := fmt.Sprintf(`daemon off; pid nginx.pid; error_log stderr; events {}
		http {
			access_log off; add_header Generation %d;
			client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
			%s
		}`, n.generation, n.site)
	require.NoError(n.t, os.WriteFile(filepath.Join(n.dir, "nginx.conf"), []byte(config), 0o600))
	load()
	require.Eventually(n.t, func() bool {
		resp, err := n.client.Get(n.url + "/readyz")
		return err == nil && resp.Body.Close() == nil && resp.Header.Get("Generation") == fmt.Sprint(n.generation)
	}, testkit.Patience, 50*time.Millisecond)
}

func (n *nginx) request(method, path, body string, header http.Header) *http.Response {
	req, err := http.NewRequestWithContext(n.t.Context(), method, n.url+path, strings.NewReader(body))
	require.NoError(n.t, err)
	req.Header = header
	resp, err := n.client.Do(req)
	require.NoError(n.t, err)
	return resp
}

func TestBehindNginxBothTransportsStreamUnbufferedAndSurviveIdlingAndAReload(t *testing.T) {
	t.Parallel()
	proxy := startNginx(t, serveWithAuth(t, "--heartbeat", "1s"))
	header := http.Header{"Authorization": asUser(t, "alice")[1:], "Origin": {proxy.url}} // as the console's page would send it
	post := func(command, body string) int {
		resp := proxy.request("POST", "/api/sessions/"+command, body, header)
		defer resp.Body.Close()
		return resp.StatusCode
	}
	require.Equal(t, http.StatusAccepted, post("large/prompt", `{"text":"`+strings.Repeat(`\n`, 1<<20-1)+`x"}`))

	stream := testkit.NewStream(t, proxy.request("GET", "/api/sessions/a/events", "", header)) //nolint:bodyclose // closed with the test
	http1 := proxy.client.Transport.(*http.Transport).Clone()
	http1.ForceAttemptHTTP2, http1.TLSNextProto, http1.TLSClientConfig.NextProtos = false, nil, nil
	socket := testkit.Dial(t, proxy.url+"/ws", &websocket.DialOptions{HTTPHeader: header, HTTPClient: &http.Client{Transport: http1}})

	// The run rests at its approval, so nothing comes that could push its last event through a buffer.
	socket.Do(promptOf("a", "r1", "/approve"))
	start := socket.Until(rtest.Is(protocol.ApprovalRequested))
	require.Equal(t, start, stream.Until(rtest.Is(protocol.ApprovalRequested)))

	next := make(chan error, 1)
	go func() {
		_, err := socket.Receive() // answers pings meanwhile, as a browser does
		next <- err
	}()
	idle := func(beats int) {
		for range beats {
			beat, _ := stream.Next()
			require.Equal(t, "heartbeat", beat.Comment)
		}
	}
	idle(1)
	proxy.configure(func() { require.NoError(t, proxy.process.Signal(syscall.SIGHUP)) })
	idle(5)

	require.Equal(t, http.StatusOK, post("a/approve", `{"approved":true,"approvalId":"`+start[len(start)-1].Data.ApprovalID+`"}`))
	require.NoError(t, <-next)
	require.Equal(t, socket.Until(rtest.Is(protocol.RunCompleted))[len(start):], stream.Until(rtest.Is(protocol.RunCompleted)))
}
