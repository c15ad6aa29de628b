package hook_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/hook"
	"github.com/holdfast-gateway/holdfast/runtime/signed"
	"github.com/holdfast-gateway/holdfast/runtime/types"
	"github.com/stretchr/testify/require"
)

func answering(t *testing.T, body string) hook.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }))
	t.Cleanup(server.Close)
	poster, err := signed.New(server.URL, "whsec_"+strings.Repeat("A", 32), nil)
	require.NoError(t, err)
	return hook.Client{Poster: poster, Timeout: time.Minute}
}

func TestEachAnswerMeansWhatItSays(t *testing.T) {
	for body, want := range map[string]types.HookAnswer{
		"\ufeff {}\n": {},
		`{"refuse":null,"text":null,"system":null,"note":null,"tools":null}`: {},
		`{"text": ""}`:    {}, // as it came, beside files
		`{"agent": null}`: {NoAgent: true},
		`{"agent":"a","text":"t","system":"s","note":"n","tools":[]}`: {Agent: "a", Text: "t", System: "s", Note: "n", Tools: []string{}},
	} {
		answer, err := answering(t, body).Prompt(t.Context(), types.HookRequest{})
		require.NoError(t, err, body)
		require.Equal(t, want, answer, body)
	}
	refusing := answering(t, `{"refuse":{"code":"c","message":"m"}}`)
	_, err := refusing.Prompt(t.Context(), types.HookRequest{})
	require.Equal(t, &types.Refusal{Code: "c", Message: "m"}, err)
	_, err = refusing.Credentials(t.Context(), types.CredentialsRequest{})
	require.Equal(t, &types.Refusal{Code: "c", Message: "m"}, err)
}

func TestNonsenseIsAnErrorThatQuotesNoValue(t *testing.T) {
	for _, body := range []string{
		``, `null`, `OK hunter22`, `["hunter22"]`, `<html>hunter22`, `{"note":"hunter22`, `{}{"refuse":{}}`, `{"refused":"hunter22"}`, `{"refuse":true}`,
		`{"refuse":"hunter22"}`, `{"agent":""}`, `{"agent":7}`, `{"text":""}`, `{"note":["hunter22"]}`, `{"tools":"hunter22"}`,
		`{"headers":{"a":["hunter22"]}}`, `{}` + strings.Repeat(" ", 16<<20),
	} {
		client := answering(t, body)
		_, ofPrompt := client.Prompt(t.Context(), types.HookRequest{Text: "hi"})
		_, ofCredentials := client.Credentials(t.Context(), types.CredentialsRequest{})
		for _, err := range []error{ofPrompt, ofCredentials} {
			require.Error(t, err, "%.40s", body)
			require.NotErrorAs(t, err, new(*types.Refusal))
			require.NotContains(t, err.Error(), "hunter22")
		}
	}
}
