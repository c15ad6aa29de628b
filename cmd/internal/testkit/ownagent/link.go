//go:build unix

package ownagent

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"
)

// moment is a place in the streams of one run, at which the link holds them.
type moment struct {
	// after is how many events pass before it, over all of the run's requests.
	after int
	// reached is closed when a stream waits there. It then takes one order from next.
	reached chan struct{}
	next    chan order
	// since is when it was reached.
	since time.Time
}

type order int

const (
	// stall passes nothing more, until either side has gone.
	stall order = iota
	// flow passes the rest, which then races the fault.
	flow
	cut
)

// traffic is what has passed the link for one prompt.
type traffic struct {
	requests, events int
	moment           *moment
}

// link is a reverse proxy in front of the agent. It gives 502 while the agent is away.
type link struct {
	client *http.Client
	target atomic.Pointer[string]
	// deaf keeps the end of a request from reaching the agent.
	deaf atomic.Bool
	ctx  context.Context

	mu       sync.Mutex
	byPrompt map[string]*traffic
}

// with gives a prompt's traffic to use, under the mutex.
func (l *link) with(prompt string, use func(*traffic)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byPrompt[prompt] == nil {
		l.byPrompt[prompt] = &traffic{}
	}
	use(l.byPrompt[prompt])
}

func (l *link) holdAfter(prompt string, events int) *moment {
	m := &moment{after: events, reached: make(chan struct{}), next: make(chan order, 1)}
	l.with(prompt, func(t *traffic) { t.moment = m })
	return m
}

func (l *link) seen(prompt string) (seen traffic) {
	l.with(prompt, func(t *traffic) { seen = *t })
	return seen
}

func (l *link) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	last := gjson.GetBytes(body, `messages.#(role=="user")#|@reverse|0`)
	prompt := last.Get("content").Str + last.Get("parts.0.text").Str
	l.with(prompt, func(t *traffic) { t.requests++ })
	ctx := r.Context()
	if l.deaf.Load() {
		ctx = l.ctx
	}
	res, err := forward(ctx, l.client, *l.target.Load(), r, body)
	if err != nil {
		http.Error(w, "the agent is away", http.StatusBadGateway)
		return
	}
	defer res.Body.Close()
	w.Header().Set("Content-Type", res.Header.Get("Content-Type"))
	w.WriteHeader(res.StatusCode)
	lines := bufio.NewScanner(res.Body)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		if strings.HasPrefix(lines.Text(), "data: {") && l.wait(r.Context(), prompt) != flow {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, lines.Text()+"\n")
		if lines.Text() == "" {
			_ = http.NewResponseController(w).Flush()
		}
	}
	if lines.Err() != nil {
		panic(http.ErrAbortHandler)
	}
}

// wait counts an event, and holds it if the prompt's moment has come.
func (l *link) wait(ctx context.Context, prompt string) order {
	var m *moment
	l.with(prompt, func(t *traffic) {
		if t.moment != nil && t.moment.after == t.events {
			m, t.moment = t.moment, nil
		}
		t.events++
	})
	if m == nil {
		return flow
	}
	m.since = time.Now()
	close(m.reached)
	select {
	case next := <-m.next:
		if next != stall {
			return next
		}
		<-ctx.Done()
	case <-ctx.Done():
	}
	return cut
}

// claims is a load balancer in front of Holdfast, which gives the agent one address through restarts.
type claims struct {
	client *http.Client
	target atomic.Pointer[string]
	// gate holds each claim back while it is locked.
	gate sync.RWMutex
	// asked counts the claims that came, and refused those that Holdfast did not grant.
	asked, refused atomic.Int64
}

func (c *claims) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	n := c.asked.Add(1)
	c.gate.RLock()
	target := *c.target.Load()
	c.gate.RUnlock()
	// An agent may drop its other claims at the first refusal. They are answered and counted all the same.
	res, err := forward(context.WithoutCancel(r.Context()), c.client, target, r, body)
	if err != nil && n%2 == 0 {
		panic(http.ErrAbortHandler) // By turns, as without a proxy and as with one.
	}
	if err != nil {
		http.Error(w, "Holdfast is away", http.StatusBadGateway)
		return
	}
	defer res.Body.Close()
	answer, _ := io.ReadAll(res.Body) // The agent must cope with half an answer.
	if gjson.GetBytes(answer, "granted").Type == gjson.False {
		c.refused.Add(1)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(res.StatusCode)
	_, _ = w.Write(answer)
}

func forward(ctx context.Context, client *http.Client, target string, r *http.Request, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.Method, target+r.URL.Path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header, req.Close = r.Header.Clone(), true
	req.Header.Del("Accept-Encoding")
	return client.Do(req)
}
