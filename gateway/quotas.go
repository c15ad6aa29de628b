package gateway

import (
	"cmp"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"golang.org/x/time/rate"
)

// Limits bound what clients can take of one instance. A zero field takes its
// default. Those for each user do not apply to the one user of a gateway with no Auth.
type Limits struct {
	// Sockets bounds WebSockets and SSE streams together. The default is 100,000.
	Sockets int
	// SocketsPerUser is 100 by default: many tabs on several devices.
	SocketsPerUser int
	// AnonymousSockets bounds those that have yet to authenticate. The default is 10,000.
	AnonymousSockets int
	// AuthTimeout is how long they have. The default is 10 seconds.
	AuthTimeout time.Duration
	// CommandsPerSecond bounds a user's frames and requests, with bursts of 20
	// seconds' worth, so that a full socket can resume. The default is 100.
	CommandsPerSecond int
	// BodyTimeout is the time to send a request's body. The default is 60 seconds.
	BodyTimeout time.Duration
}

func (l Limits) withDefaults() Limits {
	l.Sockets = cmp.Or(l.Sockets, 100_000)
	l.SocketsPerUser = cmp.Or(l.SocketsPerUser, 100)
	l.AnonymousSockets = cmp.Or(l.AnonymousSockets, 10_000)
	l.AuthTimeout = cmp.Or(l.AuthTimeout, 10*time.Second)
	l.CommandsPerSecond = cmp.Or(l.CommandsPerSecond, 100)
	l.BodyTimeout = cmp.Or(l.BodyTimeout, time.Minute)
	return l
}

const burstSeconds = 20

// quotas counts what is in use against the limits.
type quotas struct {
	limits  Limits
	perUser bool

	mu                 sync.Mutex
	sockets, anonymous int
	users              map[string]*usage
}

type usage struct {
	sockets  int
	commands *rate.Limiter
}

func newQuotas(limits Limits, perUser bool) *quotas {
	return &quotas{limits: limits, perUser: perUser, users: map[string]*usage{}}
}

func (q *quotas) usage(who *Principal) *usage {
	u := q.users[who.Sub]
	if u == nil {
		u = &usage{commands: rate.NewLimiter(rate.Limit(q.limits.CommandsPerSecond), q.limits.CommandsPerSecond*burstSeconds)}
		q.users[who.Sub] = u
	}
	return u
}

// open counts a socket of a user's, or an anonymous one for nil.
func (q *quotas) open(who *Principal) *protocol.Error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.sockets >= q.limits.Sockets {
		return protocol.Errorf(protocol.RateLimited, "the server has %d sockets, which is its limit; try again", q.sockets)
	}
	err := q.count(who, 1)
	if err == nil {
		q.sockets++
	}
	return err
}

// name makes an anonymous socket a user's.
func (q *quotas) name(who *Principal) *protocol.Error {
	q.mu.Lock()
	defer q.mu.Unlock()
	err := q.count(who, 1)
	if err == nil {
		q.anonymous--
	}
	return err
}

func (q *quotas) close(who *Principal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sockets--
	_ = q.count(who, -1) // only a rise is refused
}

func (q *quotas) count(who *Principal, change int) *protocol.Error {
	switch {
	case who == nil && q.anonymous+change > q.limits.AnonymousSockets:
		return protocol.Errorf(protocol.RateLimited, "%d sockets have yet to authenticate, which is the limit; try again", q.anonymous)
	case who == nil:
		q.anonymous += change
	case q.perUser && q.usage(who).sockets+change > q.limits.SocketsPerUser:
		return protocol.Errorf(protocol.RateLimited, "you have %d sockets, which is the limit; close one", q.limits.SocketsPerUser)
	case q.perUser:
		q.usage(who).sockets += change
	}
	return nil
}

// spend counts one command.
func (q *quotas) spend(who *Principal) *protocol.Error {
	if !q.perUser {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.usage(who).commands.Allow() {
		return protocol.Errorf(protocol.RateLimited, "you sent more than %d commands a second; slow down", q.limits.CommandsPerSecond)
	}
	return nil
}

// forget drops the users of whom there is nothing to remember.
func (q *quotas) forget() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for sub, u := range q.users {
		if u.sockets == 0 && u.commands.Tokens() >= float64(u.commands.Burst()) {
			delete(q.users, sub)
		}
	}
}
