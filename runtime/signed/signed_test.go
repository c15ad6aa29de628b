package signed_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/signed"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"
)

const secret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="

func TestTheLibraryVerifiesAPostAndOnlySuccessCounts(t *testing.T) {
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
		} else if verifier.Verify(body, r.Header) != nil {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	post := func(path, secret string) error {
		poster, err := signed.New(server.URL+path, secret, nil)
		if err != nil {
			return err
		}
		res, err := poster.Post(t.Context(), "msg_1", []byte(`{"type":"x"}`))
		if err != nil {
			return err
		}
		return res.Body.Close()
	}
	require.NoError(t, post("/", secret))
	require.ErrorContains(t, post("/", "whsec_"+"A"+secret[7:]), "status 401")
	require.ErrorContains(t, post("/moved", secret), "status 307")
	require.ErrorIs(t, post("/", "whsec_c2hvcnQ="), signed.ErrSecret)
	require.ErrorIs(t, post("/", "a password that is not in base64 at all"), signed.ErrSecret)
	server.Close()
	err = post("/?key=hunter2", secret)
	require.Error(t, err)
	require.NotContains(t, err.Error(), "hunter2")
}
