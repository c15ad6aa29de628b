package agent_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

// routed is a provider's error as OpenRouter passes it on.
func routed(raw string) string {
	return `{"error":{"message":"Provider returned error","code":400,"metadata":{"raw":` + quote(raw) + `}}}`
}

func TestFailuresAreNamedAndRetriedOnlyIfTheyMayPass(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		status := func(code int, body string, header ...string) func(exchange) {
			return func(x exchange) {
				if header != nil {
					x.Header().Set(header[0], header[1])
				}
				x.refuse(code, body)
			}
		}
		begun := a.spell(reply{text: "Half"})[:3]
		for name, c := range map[string]struct {
			answer func(exchange)
			// message is for users, and detail for the log alone.
			code, message, detail string
			requests              int
		}{
			"refused key":   {status(401, `{"error":{"message":"Wrong key sk-te…789"}}`), "upstream_unauthorized", "did not accept this server's key", "Check the key", 1},
			"forbidden":     {status(403, `{"error":{"message":"Key sk-te*****789 is for another region"}}`), "upstream_unauthorized", "another region", "403 Forbidden", 1},
			"unknown model": {status(404, `{"error":"no such thing"}`), "upstream_error", `the model "m". It said: no such thing`, "Check the agent's URL", 1},
			"bad request":   {status(400, `{"detail":"no `+testKey+` at http://10.0.0.7/x or db:5432"}`), "upstream_error", "no [redacted] at […] or […]", "10.0.0.7", 1},
			"bad parameter": {status(400, `{"error":{"message":"Not here.","param":"top_p","type":"invalid_request_error"}}`), "upstream_error", "Not here.", "400 Bad", 1},
			"routed":        {status(400, routed(`{"error":{"message":"The real cause"}}`)), "upstream_error", "It said: The real cause", "400 Bad", 1},
			"routed text":   {status(400, routed(`The real cause`)), "upstream_error", "It said: The real cause", "400 Bad", 1},
			"redirect":      {status(307, "", "Location", "/v2?key=sk-test-query"), "upstream_error", "not set up", "/v2", 1},
			"rate limit":    {status(429, "slow down", "Retry-After", "0.001"), "upstream_rate_limited", "too many requests", "slow down", 3},
			"long wait":     {status(429, "", "Retry-After", "3600"), "upstream_rate_limited", "1h0m0s", "429", 1},
			"wait in ms":    {status(429, "", "Retry-After-Ms", "120000"), "upstream_rate_limited", "2m0s", "429", 1},
			"wait in body":  {status(429, `[{"error":{"code":429,"details":[{"@type":"x"},{"retryDelay":"180s"}]}}]`), "upstream_rate_limited", "3m0s", "429", 1},
			"no credit":     {status(429, `{"error":{"code":"insufficient_quota","type":"insufficient_quota","message":"Pay"}}`), "upstream_rate_limited", "quota", "Pay", 1},
			"a crash":       {status(500, `Traceback: quoting the user's question`), "upstream_error", "failed; try again", "Traceback: quoting the user's […]", 3},
			"proxy error":   {status(502, "<html>"+strings.Repeat("x", 1<<20)), "upstream_error", "failed; try again", "502 Bad Gateway", 3},
			"a web page":    {status(200, "<!doctype html><p>Welcome"), "upstream_error", "not set up", "not with a stream", 1},
			"error as 200":  {status(200, a.overloaded), "upstream_error", "failed; try again", "Overloaded", 3},
			"empty 200":     {status(200, ""), "upstream_incomplete", "broke off", "ended early", 3},
			"error event":   {func(x exchange) { x.send(append(begun[:3:3], a.overloaded)...) }, "upstream_error", "failed; try again", "Overloaded, key [redacted]", 3},
			"only [DONE]":   {func(x exchange) { x.send(append(begun[:3:3], "[DONE]")...) }, "upstream_incomplete", "broke off", "finish reason", 3},
			"deep nesting":  {func(x exchange) { x.write(stream(strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000))) }, "upstream_incomplete", "broke off", "not JSON", 3},
			"huge prompt":   {status(400, a.tooLong), "context_too_long", "8192", "400 Bad", 1},
			"reset": {func(x exchange) {
				x.send(begun...)
				x.write("data: {")
				panic(http.ErrAbortHandler)
			}, "upstream_incomplete", "broke off", "incomplete", 3},
		} {
			w := start(t, a, agent.Config{Attempts: 3, URL: "MOCK/v1?key=sk-test-query"}, c.answer)
			got := w.session("a").ask("the user's question")
			equal(t, name, got.ending(), "failed "+c.code)
			equal(t, name+": requests", w.count(), c.requests)
			equal(t, name+": usage events", len(got.of(protocol.RunUsage)), c.requests)
			equal(t, name+": waits", got.list(protocol.RunRetrying, func(d protocol.Data) string { return fmt.Sprint(d.Attempt, " ", d.Code) }),
				map[int]string{3: "2 " + c.code + "; 3 " + c.code}[c.requests])
			contains(t, got.message(), c.message)
			w.awaitLog(c.detail)
			if strings.Contains(got.message(), c.detail) || strings.Contains(got.message(), "127.0.0.1") || len(got.message()) > 1100 {
				t.Errorf("%s: users read what is meant for the log: %s", name, got.message())
			}
			if strings.Contains(got.message()+w.logged(), "sk-te") {
				t.Errorf("%s: a key is shown: %s\n%s", name, got.message(), w.logged())
			}
		}
	})
}

func TestRetrySupersedesTextThatWasShown(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) {
			switch events := a.spell(reply{text: "Hello."}); x.n {
			case 0:
				x.refuse(http.StatusServiceUnavailable, "")
			case 1:
				x.send(append(events[:3:3], a.overloaded)...)
			default:
				x.send(events...)
			}
		}).session("a")
		got := s.ask("hi")
		equal(t, "view", got.String(), "Hello. | completed stop")
		equal(t, "messages", got.statuses(protocol.MessageCompleted), "superseded; completed")
		equal(t, "usage", got.usage(), "m 0 0; ~; m 11 7")
		s.ask("again")
		equal(t, "replies in the history", strings.Count(s.request(-1).Raw, "Hel"), 1)
	})
}

func TestUsersHearOfAWaitWhileItLasts(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) {
			x.Header().Set("Retry-After", "50")
			x.refuse(http.StatusTooManyRequests, `{"error":{"type":"rate_limit_error"}}`)
		}).session("a")
		before := time.Now().UnixMilli()
		s.prompt("hi")
		wait := s.until(1, protocol.RunRetrying).of(protocol.RunRetrying)[0]
		if wait.RunID != "r1" || wait.RetryAt < before+50_000 || wait.RetryAt > time.Now().UnixMilli()+50_000 {
			t.Errorf("a wait of 50 s from %d is announced as %+v", before, wait)
		}
		equal(t, "ending", s.cancel().ending(), "cancelled")
	})
}

func TestAFailedRunCarriesTheProvidersCode(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		got := start(t, a, agent.Config{}, func(x exchange) {
			x.refuse(http.StatusBadRequest, `{"error":{"type":"invalid_request_error","code":"org_on_hold","details":{"error_code":"org_on_hold"}}}`)
		}).session("a").ask("hi")
		equal(t, "reason", got.of(protocol.RunFailed)[0].Reason, "org_on_hold")
	})
}

func TestTheLogHasNoQuoteOfAnEarlierMessage(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{Attempts: 1}, func(x exchange) {
			if x.n > 0 {
				x.refuse(http.StatusBadGateway, `Cannot parse "pin is 1234 and I owe" at line 3`)
				return
			}
			x.send(a.spell(reply{text: "ok"})...)
		}).session("a")
		s.ask("My pin is 1234 and I owe Bo.")
		s.ask("next")
		contains(t, s.logged(), "Cannot parse […] at line 3")
	})
}

func TestAReplyWithoutABoundIsStopped(t *testing.T) {
	t.Parallel()
	megabyte := strings.Repeat("x", 1<<20)
	for want, piece := range map[string]string{
		"one event": "data: " + megabyte + "\n",
		"arguments": stream(delta(`"tool_calls":[{"index":0,"id":"a","function":{"name":"echo","arguments":"` + megabyte + `"}}]`)),
	} {
		w := start(t, openaiAPI(), agent.Config{}, func(x exchange) {
			for i := 0; i < 100 && x.request.Context().Err() == nil; i++ {
				x.write(piece)
			}
		})
		got := w.session("a").ask("hi")
		contains(t, got.String(), "failed upstream_error | The AI service sent more than 16 MiB of "+want)
		equal(t, "requests", w.count(), 1)
	}
}

func TestIdleTimeoutIgnoresKeepAlives(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		for name, beat := range map[string]string{"no headers": "", "comments": ": waiting\n\n", "empty events": "data: " + a.keepAlive + "\n\n"} {
			w := start(t, a, agent.Config{IdleTimeout: 50 * time.Millisecond, Attempts: 1}, func(x exchange) {
				for ; beat != "" && x.request.Context().Err() == nil; time.Sleep(2 * time.Millisecond) {
					x.write(beat)
				}
				x.hang()
			})
			equal(t, name, w.session("a").ask("hi").ending(), "failed upstream_timeout")
			eventually(t, "the request to close", func() bool { return w.active.Load() == 0 })
		}
	})
}

func TestReplyEndsThoughTheConnectionStaysOpen(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		got := start(t, a, agent.Config{}, func(x exchange) {
			x.send(a.spell(reply{text: "Hi"})...)
			x.hang()
		}).session("a").ask("hi")
		equal(t, "view", got.String(), "Hi | completed stop")
	})
}

func TestServerThatIsNotThereIsNamed(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		plain := httptest.NewServer(http.NotFoundHandler())
		host := plain.Listener.Addr().String()
		w := start(t, a, agent.Config{URL: "https://" + host + "/v1?key=sk-test-query"}, nil)
		got := w.session("a").ask("hi")
		plain.Close()
		equal(t, "ending", got.ending(), "failed upstream_unreachable")
		equal(t, "message", got.message(), "The AI service cannot be reached.")
		w.awaitLog("Cannot reach " + host)
		equal(t, "shows the query", strings.Contains(w.logged(), "sk-test"), false)
	})
}

func TestRequestCarriesTheSettings(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		for _, base := range []string{"/v1", "/v1/", a.path} {
			cfg := agent.Config{URL: " MOCK" + base + "?api-version=7", System: "Be kind.", Params: []byte(`{"max_tokens":5,"a.b":{"c":1},"stream_options":null}`)}
			w := start(t, a, cfg, func(x exchange) {
				equal(t, "key", x.request.Header.Get("Authorization"), "Bearer "+testKey)
				equal(t, "query", x.request.URL.RawQuery, "api-version=7")
				x.send(a.spell(reply{text: "ok"})...)
			})
			w.session("a").ask("hi")
			equal(t, "fields", w.request(0).Get(`[model,max_tokens,a\.b,stream_options,tools.#]`).Raw, `["m",5,{"c":1},2]`)
			contains(t, w.request(0).Raw, "Be kind.")
			contains(t, w.request(0).Raw, `{"properties":{},"type":"object"}`)
		}
	})
}

func TestBadSettingsAreRefusedWithoutShowingThem(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		const url = "http://127.0.0.1/v1"
		for want, cfg := range map[string]agent.Config{
			"http://":          {URL: "localhost:8000/v1?key=secret", Model: "m"},
			"user or password": {URL: "http://me:secret@127.0.0.1/v1", Model: "m"},
			"name of a model":  {URL: url},
			"line break":       {URL: url, Model: "m", Key: "secret\nsecret"},
			"JSON object":      {URL: url, Model: "m", Params: []byte("[1]")},
			`"stream"`:         {URL: url, Model: "m", Params: []byte(`{"stream":false}`)},
			"a list of tools":  {URL: url, Model: "m", Params: []byte(`{"tools":{}}`)},
		} {
			if _, err := a.new(cfg); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	})
}

func TestASecretInThePathOfTheURLIsNotShown(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		const hook = "/webhook/6f1c0a52-93d7-4a0e-b1de-07c4e5d3a9f8"
		a.path = hook + a.path
		w := start(t, a, agent.Config{URL: "MOCK" + hook + "/v1"}, func(x exchange) { x.refuse(http.StatusNotFound, "") })
		w.session("a").ask("hi")
		w.awaitLog("/webhook/[redacted]/v1/")
	})
}

func TestARunFailsInTimeThoughTheLogThatHearsWhyIsBlocked(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		w := start(t, a, agent.Config{}, func(x exchange) { x.refuse(http.StatusNotFound, "") })
		w.logBlocked.Lock()
		defer w.logBlocked.Unlock()
		contains(t, w.session("a").ask("hi").ending(), "failed")
	})
}
