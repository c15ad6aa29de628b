package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent/openai/openaitest"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func writeIn(t *testing.T, server *testkit.Server, body string) protocol.Answer {
	t.Helper()
	var answer protocol.Answer
	status, text := server.Do("POST", "/api/sessions/a/messages", body)
	require.NoError(t, json.Unmarshal([]byte(text), &answer))
	require.Equal(t, answer.Error == nil, status == http.StatusAccepted, text)
	return answer
}

func readOut(t *testing.T, server *testkit.Server, query string) (page protocol.MessagePage, lines []string) {
	t.Helper()
	page = sessionsCall[protocol.MessagePage](t, server, "GET", "/a/messages"+query, "")
	for _, m := range page.Messages {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s %.12s %s", m.RunID, m.Role, m.By, m.Text, m.Metadata)))
	}
	return page, lines
}

func TestMessagesThatAreWrittenInAreRunsThatClientsAndModelsHear(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, store string) {
		heard := make(chan []byte, 1)
		model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			heard <- body
			r.Body = io.NopCloser(bytes.NewReader(body))
			openaitest.Paced(w, r)
		}))
		defer model.Close()
		r := newReceiver(t, func(int) bool { return false })
		server := testkit.Serve(t, nil, append(r.flags, "--store", store, "--agent", "openai", "--agent-url", model.URL, "--model", "m")...)
		reader := server
		if strings.HasPrefix(store, "postgres") {
			reader = r.serve(t, store)
		}
		socket := reader.Dial()
		socket.Do(resumeOf("a", -1))

		long := "x" + strings.Repeat("😀\x00\"", 20_000) // several deltas, with a cut inside a character
		batch := fmt.Sprintf(`{"runId":"old","messages":[{"role":"assistant","text":"Welcome"},{"role":"user","text":"Where?","by":"ada","metadata":{"n":1}},
			{"role":"assistant","text":%s},{"role":"assistant","text":"There","by":"sam","metadata":[2]},{"role":"user","text":"Thanks"}]}`, protocol.AppendJSON(nil, long))
		require.Equal(t, protocol.Answer{Type: "ack", SessionID: "a", RunID: "old", Seq: new(int64(0)), Duplicate: new(false)}, writeIn(t, server, batch))
		require.True(t, *writeIn(t, reader, strings.ReplaceAll(batch, `":`, `": `)).Duplicate)
		require.Equal(t, protocol.Conflict, writeIn(t, server, strings.Replace(batch, "ada", "eve", 1)).Code)
		require.NoError(t, logcheck.Check(socket.Until(rtest.Ended("old.3"))))
		require.Equal(t, "Welcome", sessionsCall[protocol.Session](t, server, "GET", "/a", "").Title)

		page, lines := readOut(t, reader, "?limit=3")
		require.Equal(t, long, page.Messages[0].Text)
		require.Equal(t, []string{"old.2 assistant sam There [2]", "old.3 user local Thanks"}, lines[1:])
		require.True(t, page.HasMore)
		page, lines = readOut(t, reader, fmt.Sprint("?before=", page.Messages[0].Seq))
		require.Equal(t, []string{"old.1 assistant local Welcome", `old.2 user ada Where? {"n":1}`}, lines)
		require.False(t, page.HasMore)

		server.Dial().Do(promptOf("a", "r1", "And?"))
		socket.Until(rtest.Ended("r1"))
		body := <-heard
		for role, texts := range map[string][]string{"assistant": {"Welcome", "There"}, "user": {"Where?", "Thanks", "And?"}} {
			for _, text := range texts {
				require.Contains(t, gjson.GetBytes(body, `messages.#(role=="`+role+`")#.content`).Raw, text, role)
			}
		}

		moved := filepath.Join(t.TempDir(), "moved")
		archiveRun(t, store, "export", moved+".jsonl")
		archiveRun(t, moved, "import", moved+".jsonl")
		imported := testkit.Serve(t, nil, "--store", moved)
		here, _ := readOut(t, server, "")
		there, _ := readOut(t, imported, "")
		require.Equal(t, here, there)
		require.True(t, *writeIn(t, imported, batch).Duplicate)

		server.Do("DELETE", "/api/sessions/a", "")
		got := r.awaitDelete(t, "a")
		require.Len(t, got, 5)
		require.JSONEq(t, `{"space":"local","sessionId":"a","runId":"old.2","user":"ada","outcome":"completed","usage":[]}`, string(protocol.AppendJSON(nil, got[1].Data)))
	})
}

func TestMessagesOfAPersonWhoTakesOverInterruptOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	socket.Do(promptOf("a", "r1", "/approve"))
	socket.Until(rtest.Is(protocol.ApprovalRequested))
	socket.Do(promptOf("a", "r2", "/stream 1 0"))
	page, _ := readOut(t, server, "")
	require.Equal(t, "waiting", page.Messages[1].Calls[0].Status)

	const said = `"runId":"sam","messages":[{"role":"assistant","text":"Sam here","by":"sam"}]}`
	require.Equal(t, protocol.Busy, writeIn(t, server, `{`+said).Code)
	require.Nil(t, writeIn(t, server, `{"ifBusy":"interrupt",`+said).Error)
	require.NoError(t, logcheck.Check(socket.Until(rtest.Ended("r2"))))
	page, lines := readOut(t, server, "")
	require.Equal(t, "cancelled", page.Messages[1].Calls[0].Status)
	require.Equal(t, []string{"sam.1 assistant sam Sam here", "r2 user local /stream 1 0"}, lines[2:4])
}

func TestMessagesThatCannotBeWrittenOrReadNameTheCauseAndLeaveNothing(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	const fine = `{"role":"user","text":"hi"}`
	list := func(last string) string { return `{"runId":"b","messages":[` + fine + `,` + last + `]}` }
	for body, want := range map[string]string{
		`{"messages":[` + fine + `]}`:                              "bad_frame: the body needs runId",
		`{"runId":"b","messages":[]}`:                              "bad_frame: messages must be a list",
		`{"runId":"b","messages":` + fine + `}`:                    "bad_frame: messages must be a list",
		`{"runId":"b","ifBusy":"steer","messages":[` + fine + `]}`: "bad_frame: ifBusy must be reject or interrupt",
		`{"runId":"` + strings.Repeat("b", 125) + `"}`:             "too_large: runId is 125 bytes",
		list(`"hi"`):                                                          "bad_frame: messages[1]: a message must be an object",
		list(`{"role":"system","text":"hi"}`):                                 "bad_frame: messages[1]: role must be user or assistant",
		list(`{"role":"user","content":"hi"}`):                                `bad_frame: messages[1]: unknown field "content"`,
		list(`{"role":"assistant","text":" "}`):                               "bad_frame: messages[1]: text must be",
		list(`{"role":"user","text":"hi","by":7}`):                            "bad_frame: messages[1]: by must be a string",
		list(strings.Repeat(fine+",", 499) + fine):                            "too_large: there are more than 500",
		list(`{"role":"user","text":"` + strings.Repeat("x", 1<<20+1) + `"}`): "too_large: messages[1]: text is",
	} {
		refusal := writeIn(t, server, body).Error
		require.NotNil(t, refusal, want)
		require.Contains(t, string(refusal.Code)+": "+refusal.Message, want)
	}
	for _, query := range []string{"limit=0", "limit=1001", "before=x", "after=1"} {
		_, answer := server.Do("GET", "/api/sessions/a/messages?"+query, "")
		require.Equal(t, protocol.BadFrame, codeOf(answer), query)
	}
	_, answer := server.Do("GET", "/api/sessions/a/messages", "")
	require.JSONEq(t, `{"messages":[],"hasMore":false}`, answer)
	require.Empty(t, sessionsCall[protocol.SessionPage](t, server, "GET", "", "").Sessions)

	require.Nil(t, writeIn(t, server, list(strings.Repeat(fine+",", 498)+fine)).Error)
	page, _ := readOut(t, server, "?limit=1000")
	require.Len(t, page.Messages, 500)
}

// BenchmarkWriteIn writes 10,000 conversations of 20 messages, 16 at once, while 50 sessions
// stream 20 tokens a second each. It also gives how late those tokens came, and the last of the 100,000 webhooks.
func BenchmarkWriteIn(b *testing.B) {
	const conversations, writers, streams = 10_000, 16, 50
	var messages []protocol.NewMessage
	for i := range 20 {
		messages = append(messages, protocol.NewMessage{Role: []string{"user", "assistant"}[i%2], Text: strings.Repeat("some words ", 10+i%2*80)})
	}
	body := protocol.AppendJSON(nil, map[string]any{"runId": "old", "messages": messages})
	for _, name := range []string{"embedded", "postgres"} {
		b.Run(name, func(b *testing.B) {
			store := filepath.Join(b.TempDir(), "store")
			if name == "postgres" {
				store = pgtest.URL(b)
			}
			var webhooks atomic.Int64
			backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { webhooks.Add(1) }))
			b.Cleanup(backend.Close)
			env := []string{"HOLDFAST_JWT_SECRET=" + accessSecret, "HOLDFAST_HOOK_SECRET=" + webhookSecret}
			server, token := testkit.Serve(b, env, "--store", store, "--webhook-url", backend.URL), tokenOf(b, gateway.Principal{Sub: "mover", Admin: true})
			socket := server.Dial(asUser(b, "bystander")...)
			for i := range streams {
				socket.Do(promptOf(fmt.Sprint(i), "", "/stream 100000 20"))
			}
			client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: writers}}
			defer client.CloseIdleConnections()
			var late []time.Duration
			for round := 0; b.Loop(); round++ {
				var writing sync.WaitGroup
				for w := range writers {
					writing.Go(func() {
						for i := w; i < conversations && !b.Failed(); i += writers {
							req, _ := http.NewRequest("POST", fmt.Sprintf("%s/api/sessions/%d-%d/messages?space=user:%d", server.URL, round, i, i/10), bytes.NewReader(body))
							req.Header.Set("Authorization", "Bearer "+token)
							if res, err := client.Do(req); assert.NoError(b, err) {
								answer, _ := io.ReadAll(res.Body)
								assert.Equal(b, http.StatusAccepted, res.StatusCode, "%s", answer)
								_ = res.Body.Close()
							}
						}
					})
				}
				written := make(chan struct{}, 1)
				go func() {
					writing.Wait()
					written <- struct{}{}
				}()
				for len(written) == 0 {
					socket.Events = nil
					socket.Next()
					for _, delta := range rtest.All(socket.Events, protocol.MessageDelta) {
						var n, due int64
						_, err := fmt.Sscanf(delta.Text, "%d@%d", &n, &due)
						require.NoError(b, err)
						late = append(late, time.Since(time.UnixMicro(due)))
					}
				}
			}
			written := time.Now()
			require.Eventually(b, func() bool { return webhooks.Load() >= int64(b.N*conversations*len(messages)/2) }, 10*time.Minute, 50*time.Millisecond)
			b.ReportMetric(time.Since(written).Seconds(), "webhooks-later-s")
			slices.Sort(late)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "seconds")
			b.ReportMetric(late[len(late)/2].Seconds()*1000, "token-p50-ms")
			b.ReportMetric(late[len(late)*99/100].Seconds()*1000, "token-p99-ms")
		})
	}
}
