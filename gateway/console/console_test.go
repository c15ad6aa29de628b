package console_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/gateway/console"
)

func serve(t *testing.T, method, path, etag string) *httptest.ResponseRecorder {
	t.Helper()
	request := httptest.NewRequestWithContext(t.Context(), method, "/agent"+path, nil)
	request.Header.Set("If-None-Match", etag)
	answer := httptest.NewRecorder()
	http.StripPrefix("/agent", console.Handler()).ServeHTTP(answer, request)
	return answer
}

func TestThePageNamesOnlyFilesBesideIt(t *testing.T) {
	page := serve(t, http.MethodGet, "/", "")
	if policy := page.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("policy = %q", policy)
	}
	links := regexp.MustCompile(`(?:src|href)="([^"]*)"`).FindAllStringSubmatch(page.Body.String(), -1)
	if len(links) == 0 {
		t.Fatalf("the page links to nothing: %s", page.Body)
	}
	for _, link := range links {
		file := serve(t, http.MethodGet, "/"+link[1], "")
		if file.Code != http.StatusOK || file.Body.Len() == 0 {
			t.Errorf("%s: status %d, %d bytes", link[1], file.Code, file.Body.Len())
		}
		if again := serve(t, http.MethodGet, "/"+link[1], file.Header().Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s with its ETag: status %d", link[1], again.Code)
		}
	}
}

func TestAnythingElseIsRefused(t *testing.T) {
	for _, path := range []string{"/nothing", "/assets/console.js", "/../console.go", "/console.js/"} {
		if got := serve(t, http.MethodGet, path, "").Code; got != http.StatusNotFound {
			t.Errorf("GET %s: status %d", path, got)
		}
	}
	if got := serve(t, http.MethodPost, "/", "").Code; got != http.StatusMethodNotAllowed {
		t.Errorf("POST /: status %d", got)
	}
}
