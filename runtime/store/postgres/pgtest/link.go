package pgtest

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
)

// Link is a toxiproxy before a database, with which a test spoils the way there.
type Link struct {
	// URL reaches the database through the link.
	URL   string
	proxy *toxiproxy.Proxy
	loser *replyLoser
}

// NewLink starts a link that ends with the test. Each of more is a toxic, in toxiproxy's JSON.
func NewLink(t testing.TB, database string, more ...string) *Link {
	t.Helper()
	u, err := url.Parse(database)
	check(t, err)
	upstream := u.Host
	if u.Port() == "" {
		upstream += ":5432"
	}
	toxics.Register("lose_reply", new(replyLoser))
	l := &Link{proxy: toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "postgres", "127.0.0.1:"+freePort(t), upstream)}
	for _, toxic := range append(more, `{"type":"lose_reply","stream":"downstream"}`) {
		added, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(toxic))
		check(t, err)
		l.loser, _ = added.Toxic.(*replyLoser)
	}
	l.Restore(t)
	t.Cleanup(l.Cut)
	parameters := u.Query()
	parameters.Set("sslmode", "disable") // the link reads what passes
	u.Host, u.RawQuery = l.proxy.Listen, parameters.Encode()
	l.URL = u.String()
	return l
}

// Cut closes each connection, and refuses new ones.
func (l *Link) Cut() { l.proxy.Stop() }

// Restore undoes Cut.
func (l *Link) Restore(t testing.TB) {
	t.Helper()
	// A child process that another test is starting holds a copy of the closed listener until its exec.
	err := l.proxy.Start()
	for deadline := time.Now().Add(patience); errors.Is(err, syscall.EADDRINUSE) && time.Now().Before(deadline); err = l.proxy.Start() {
		time.Sleep(10 * time.Millisecond)
	}
	check(t, err)
}

// Redirect closes each connection, and leads new ones to another server.
func (l *Link) Redirect(t testing.TB, to *Server) {
	t.Helper()
	l.Cut()
	l.proxy.Upstream = to.admin.Host
	l.Restore(t)
}

// Delay makes all that the database sends from now on arrive that much later. Call it once.
func (l *Link) Delay(t testing.TB, by time.Duration) {
	t.Helper()
	toxic := fmt.Sprintf(`{"type":"latency","stream":"downstream","attributes":{"latency":%d}}`, by.Milliseconds())
	_, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(toxic))
	check(t, err)
}

// LoseReply lets the next commit that writes something happen, and closes its connection in place of the reply.
func (l *Link) LoseReply() { l.loser.armed.Store(true) }

// Lost gives the number of replies that were lost so far.
func (l *Link) Lost() int { return int(l.loser.lost.Load()) }

// Statements gives the number of SQL statements that have ended well so far.
func (l *Link) Statements() int { return int(l.loser.statements.Load()) }

// replyLoser is a toxic that knows PostgreSQL's message for a statement's end.
type replyLoser struct {
	armed            atomic.Bool
	lost, statements atomic.Int64
}

func (r *replyLoser) Pipe(stub *toxics.ToxicStub) {
	for {
		select {
		case <-stub.Interrupt:
			return
		case chunk := <-stub.Input:
			if chunk == nil || r.loses(chunk.Data) {
				stub.Close()
				return
			}
			r.statements.Add(int64(bytes.Count(chunk.Data, []byte("C\x00\x00\x00"))))
			stub.Output <- chunk
		}
	}
}

func (r *replyLoser) loses(reply []byte) bool {
	wrote := bytes.Contains(reply, []byte("INSERT 0 ")) && bytes.Contains(reply, []byte("COMMIT\x00"))
	if !wrote || !r.armed.CompareAndSwap(true, false) {
		return false
	}
	r.lost.Add(1)
	return true
}
