package agent_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/aisdk"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func aisdkAPI() api {
	return api{name: "ai-sdk", new: aisdk.New, path: "/v1", strict: func(gjson.Result) error { return nil }}
}

// behindLimit gives a session whose agent takes bodies of 100 kB. It asks before it pays, if a prompt says so.
func behindLimit(t *testing.T, a api) *session {
	return start(t, a, agent.Config{}, func(x exchange) {
		pays := strings.Contains(x.last(), "please pay")
		switch {
		case len(x.body.Raw) > 100_000:
			x.refuse(http.StatusRequestEntityTooLarge, "<html>")
		case a.name == "agui" && pays:
			x.send(callsTool("x", "pay", quote(strings.Repeat("x", 9000))), asksToPay()[1])
		case a.name == "agui":
			x.send(says(fmt.Sprint("reply", x.n), "ok"), finished())
		case pays:
			x.send(ev("tool-input-available", `'toolCallId':'x','toolName':'pay','input':{'to':'`+strings.Repeat("x", 9000)+`'}`),
				ev("tool-approval-request", `'toolCallId':'x','approvalId':'a'`), "[DONE]")
		default:
			x.send(ev("text-delta", `'id':'t','delta':'ok'`), "[DONE]")
		}
	}).session("a")
}

func eachOwnAgent(t *testing.T, test func(*testing.T, *session)) {
	t.Parallel()
	for _, a := range []api{aguiAPI(), aisdkAPI()} {
		t.Run(a.name, func(t *testing.T) { test(t, behindLimit(t, a)) })
	}
}

func TestAConversationThatOutgrowsABodyLimitGoesOnWithItsNewestRuns(t *testing.T) {
	eachOwnAgent(t, func(t *testing.T, s *session) {
		const prompts = 20
		for i := range prompts {
			require.Equal(t, "ok", s.ask(fmt.Sprint("prompt ", i, strings.Repeat(".", 9000))).text())
			if i == prompts-3 {
				s.crash(func() {})
			}
		}
		equal(t, "requests", s.count(), prompts+1)
		contains(t, s.request(-1).Raw, "prompt 15.")
		equal(t, "the thread", s.request(-1).Get("threadId").Str, s.request(0).Get("threadId").Str)
		s.awaitLog("body limit")
	})
}

func TestAPromptPastABodyLimitFailsAloneAndSoon(t *testing.T) {
	eachOwnAgent(t, func(t *testing.T, s *session) {
		s.ask("the first")
		contains(t, s.ask(strings.Repeat("x", 110_000)).ending(), "context_too_long")
		require.LessOrEqual(t, s.count(), 3)
		equal(t, "the next answer", s.ask("and now?").text(), "ok")
		contains(t, s.request(-1).Raw, "the first")
		s.ask("and then?")
		equal(t, "the thread", s.request(-1).Get("threadId").Str, s.request(-2).Get("threadId").Str)
	})
}

func TestEarlierFilesMakeWayBeforeHistoryUnderABodyLimit(t *testing.T) {
	eachOwnAgent(t, func(t *testing.T, s *session) {
		for _, id := range []string{"old", "new"} {
			file := protocol.File{FileID: id, MediaType: "image/png", Bytes: -1}
			_, err := s.rt.PutFile(t.Context(), s.key, file, strings.NewReader(strings.Repeat(id, 15_000)))
			require.Nil(t, err)
			s.do(protocol.Frame{Type: protocol.Prompt, RunID: id, Text: "see the " + id, Files: []protocol.File{{FileID: id}}})
			equal(t, "the answer", s.await().text(), "ok")
		}
		equal(t, "requests", s.count(), 3)
		contains(t, s.request(-1).Raw, "see the old")
		contains(t, s.request(-1).Raw, "bmV3bmV3")
		if thread := s.request(0).Get("threadId"); thread.Exists() {
			require.NotEqual(t, thread.Str, s.request(-1).Get("threadId").Str, "its thread has the old prompt with the file")
		}
	})
}

func TestAYesThatMeetsABodyLimitIsNotSentAgain(t *testing.T) {
	eachOwnAgent(t, func(t *testing.T, s *session) {
		s.ask(strings.Repeat("x", 95_000))
		s.prompt("please pay")
		s.answer(1, protocol.Frame{Approved: new(true)})
		got := s.await()
		equal(t, "the run", got.ending()+" "+got.statuses(protocol.ToolResult), "completed unknown")
		requests, _ := s.seen()
		yeses := 0
		for _, request := range requests {
			if request.Get("resume").Exists() || strings.Contains(request.Raw, "approval-responded") {
				yeses++
			}
		}
		equal(t, "requests with the yes", yeses, 1)
	})
}
