//go:build live

package e2e

import (
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
)

// liveGet gives the body of a successful GET, or "".
func liveGet(url string) string {
	res, err := http.Get(url)
	if err != nil {
		return ""
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(res.Body)
	if res.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}

func liveAwait(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * testkit.Patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// liveStart starts a server on the free port that replaces the argument PORT, and waits until path answers.
func liveStart(t *testing.T, path string, args ...string) (url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	url = "http://" + listener.Addr().String()
	for i := range args {
		if args[i] == "PORT" {
			args[i] = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
		}
	}
	_ = listener.Close()
	var output strings.Builder
	cmd := instance.Command{Args: args}.Cmd()
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if text := output.String(); t.Failed() {
			t.Logf("%s wrote:\n%s", args[0], text[max(len(text)-3000, 0):])
		}
	})
	liveAwait(t, args[0], func() bool { return liveGet(url+path) != "" })
	return url
}
