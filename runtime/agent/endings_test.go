package agent_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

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
			answer        func(exchange)
			code, message string
			requests      int
		}{
			"refused key":   {status(401, `{"error":{"message":"Wrong key sk-te…789"}}`), "upstream_unauthorized", "key is missing or was refused", 1},
			"forbidden":     {status(403, `{"error":{"message":"Key sk-te*****789 is for another region"}}`), "upstream_unauthorized", "another region", 1},
			"unknown model": {status(404, `{"error":"model 'm' not found"}`), "upstream_error", "model 'm' not found", 1},
			"bad request":   {status(400, `{"detail":"no `+testKey+` here"}`), "upstream_error", "no [redacted] here", 1},
			"redirect":      {status(307, "", "Location", "/v2?key=sk-test-query"), "upstream_error", "/v2", 1},
			"rate limit":    {status(429, "slow down", "Retry-After", "0.001"), "upstream_rate_limited", "slow down", 3},
			"long wait":     {status(429, "", "Retry-After", "3600"), "upstream_rate_limited", "1h0m0s", 1},
			"no credit":     {status(429, `{"error":{"code":"insufficient_quota","message":"Pay"}}`), "upstream_rate_limited", "Pay", 1},
			"proxy error":   {status(502, "<html>"+strings.Repeat("x", 1<<20)), "upstream_error", "502 Bad Gateway", 3},
			"a web page":    {status(200, "<!doctype html><p>Welcome"), "upstream_error", "not with a stream", 1},
			"error as 200":  {status(200, a.overloaded), "upstream_error", "Overloaded", 3},
			"empty 200":     {status(200, ""), "upstream_incomplete", "ended early", 3},
			"error event":   {func(x exchange) { x.send(append(begun[:3:3], a.overloaded)...) }, "upstream_error", "Overloaded, key [redacted]", 3},
			"only [DONE]":   {func(x exchange) { x.send(append(begun[:3:3], "[DONE]")...) }, "upstream_incomplete", "finish reason", 3},
			"deep nesting":  {func(x exchange) { x.write(stream(strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000))) }, "upstream_incomplete", "not JSON", 3},
			"huge prompt":   {status(400, a.tooLong), "context_too_long", "8192", 1},
		} {
			w := start(t, a, agent.Config{Attempts: 3, URL: "MOCK/v1?key=sk-test-query"}, c.answer)
			got := w.session("a").ask("hi")
			requests, _ := w.seen()
			equal(t, name, got.ending(), "failed "+c.code)
			equal(t, name+": requests", len(requests), c.requests)
			equal(t, name+": usage events", len(got.of(protocol.RunUsage)), c.requests)
			contains(t, got.message(), c.message)
			if strings.Contains(got.message(), "sk-te") || len(got.message()) > 1100 {
				t.Errorf("%s: the message shows a key, or is too long: %s", name, got.message())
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
		got := start(t, a, agent.Config{URL: "https://" + host + "/v1?key=sk-test-query"}, nil).session("a").ask("hi")
		plain.Close()
		equal(t, "ending", got.ending(), "failed upstream_unreachable")
		contains(t, got.message(), "Cannot reach "+host)
		equal(t, "shows the query", strings.Contains(got.message(), "sk-test"), false)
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
			`"messages"`:       {URL: url, Model: "m", Params: []byte(`{"messages":[]}`)},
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
		got := start(t, a, agent.Config{URL: "MOCK" + hook + "/v1"}, func(x exchange) { x.refuse(http.StatusNotFound, "") }).session("a").ask("hi")
		contains(t, got.message(), "/webhook/[redacted]/v1/")
	})
}
