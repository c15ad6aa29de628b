package gateway

import (
	"cmp"
	"container/list"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"golang.org/x/time/rate"
)

// Limits bound what clients can take of one instance. A zero field takes its value from
// [DefaultLimits]. Those for each user do not apply to the one user of a gateway with no Auth,
// and the two rates do not apply to an admin.
type Limits struct {
	// Sockets bounds WebSockets and SSE streams together.
	Sockets int
	// SocketsPerUser bounds those of one sub. Twice as many of its HTTP requests may be open at once.
	SocketsPerUser int
	// AnonymousSockets bounds those that have yet to authenticate. At this limit or at Sockets,
	// one that has used a tenth of AuthTimeout makes way, so that idlers cannot keep users out.
	AnonymousSockets int
	// AuthTimeout is how long a socket has to authenticate.
	AuthTimeout time.Duration
	// CommandsPerSecond bounds a user's frames and requests, with bursts of 20 seconds' worth.
	CommandsPerSecond int
	// BytesPerSecond is how fast a user's frames and bodies are read, with the same bursts. Files are read eight times as fast.
	BytesPerSecond int
	// BodyTimeout is the time to send a request's body, or a large frame.
	BodyTimeout time.Duration
}

// DefaultLimits returns limits that lie above what real users bring.
func DefaultLimits() Limits {
	return Limits{
		Sockets: 100_000, SocketsPerUser: 100, AnonymousSockets: 10_000, AuthTimeout: 10 * time.Second,
		CommandsPerSecond: 100, BytesPerSecond: 2 << 20, BodyTimeout: time.Minute,
	}
}

func (l Limits) withDefaults() Limits {
	d := DefaultLimits()
	l.Sockets = cmp.Or(l.Sockets, d.Sockets)
	l.SocketsPerUser = cmp.Or(l.SocketsPerUser, d.SocketsPerUser)
	l.AnonymousSockets = cmp.Or(l.AnonymousSockets, d.AnonymousSockets)
	l.AuthTimeout = cmp.Or(l.AuthTimeout, d.AuthTimeout)
	l.CommandsPerSecond = cmp.Or(l.CommandsPerSecond, d.CommandsPerSecond)
	l.BytesPerSecond = cmp.Or(l.BytesPerSecond, d.BytesPerSecond)
	l.BodyTimeout = cmp.Or(l.BodyTimeout, d.BodyTimeout)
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
	// droppable holds an anonymousSocket for each that may have to make way, oldest first.
	droppable list.List
}

type usage struct {
	sockets, requests int
	commands          *rate.Limiter
	readLimiter       *readLimiter
}

type anonymousSocket struct {
	since time.Time
	drop  func()
}

func newQuotas(limits Limits, perUser bool) *quotas {
	return &quotas{limits: limits, perUser: perUser, users: map[string]*usage{}}
}

func (q *quotas) usageLocked(who *Principal) *usage {
	u := q.users[who.Sub]
	if u == nil {
		u = &usage{commands: perSecond(q.limits.CommandsPerSecond), readLimiter: newUserReadLimiter(q.limits)}
		q.users[who.Sub] = u
	}
	return u
}

func perSecond(n int) *rate.Limiter { return rate.NewLimiter(rate.Limit(n), n*burstSeconds) }

// open counts a socket of a user's, or an anonymous one for nil.
func (q *quotas) open(who *Principal) *protocol.Error {
	drop, err := q.makeRoom(who)
	if drop != nil {
		drop() // takes the socket's mutex, under which q's may be taken
	}
	return err
}

// makeRoom is open, but leaves it to the caller to drop the socket that must make way, if one must.
func (q *quotas) makeRoom(who *Principal) (drop func(), err *protocol.Error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err = q.checkUserLocked(who); err != nil {
		return nil, err
	}
	if q.sockets >= q.limits.Sockets {
		err = protocol.Errorf(protocol.RateLimited, "the server has %d sockets, which is its limit; try again", q.limits.Sockets)
	} else if who == nil && q.anonymous >= q.limits.AnonymousSockets {
		err = protocol.Errorf(protocol.RateLimited, "%d sockets have yet to authenticate, which is the limit; try again", q.limits.AnonymousSockets)
	}
	if err != nil {
		oldest := q.droppable.Front()
		if oldest == nil || time.Since(oldest.Value.(anonymousSocket).since) < q.limits.AuthTimeout/10 {
			return nil, err
		}
		drop = q.droppable.Remove(oldest).(anonymousSocket).drop
	}
	q.sockets++
	q.countLocked(who, 1)
	return drop, nil
}

// trackAnonymous notes an anonymous socket as one that may be dropped, until the result is called.
func (q *quotas) trackAnonymous(drop func()) (done func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	place := q.droppable.PushBack(anonymousSocket{time.Now(), drop})
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.droppable.Remove(place)
	}
}

// promote makes an anonymous socket a user's.
func (q *quotas) promote(who *Principal) *protocol.Error {
	q.mu.Lock()
	defer q.mu.Unlock()
	err := q.checkUserLocked(who)
	if err == nil {
		q.countLocked(nil, -1)
		q.countLocked(who, 1)
	}
	return err
}

func (q *quotas) close(who *Principal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sockets--
	q.countLocked(who, -1)
}

func (q *quotas) checkUserLocked(who *Principal) *protocol.Error {
	if who != nil && q.perUser && q.usageLocked(who).sockets >= q.limits.SocketsPerUser {
		return protocol.Errorf(protocol.RateLimited, "you have %d sockets, which is the limit; close one", q.limits.SocketsPerUser)
	}
	return nil
}

func (q *quotas) countLocked(who *Principal, change int) {
	if who == nil {
		q.anonymous += change
	} else if q.perUser {
		q.usageLocked(who).sockets += change
	}
}

// request counts change more of a user's open HTTP requests. Without this bound, answers
// that are never read would pile up. It leaves room for a command beside each SSE stream.
func (q *quotas) request(who *Principal, change int) *protocol.Error {
	if !q.perUser {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	u := q.usageLocked(who)
	if limit := 2 * q.limits.SocketsPerUser; u.requests+change > limit {
		return protocol.Errorf(protocol.RateLimited, "you have %d requests open, which is the limit; wait for one to end", limit)
	}
	u.requests += change
	return nil
}

// spend counts one command.
func (q *quotas) spend(who *Principal) *protocol.Error {
	if !q.perUser || who.Admin {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if allowed := q.usageLocked(who).commands.Allow(); !allowed {
		return protocol.Errorf(protocol.RateLimited, "you sent more than %d commands a second; slow down", q.limits.CommandsPerSecond)
	}
	return nil
}

// readLimiter gives the limiter of a user who has a socket or a request open, or a new one for an anonymous socket.
func (q *quotas) readLimiter(who *Principal) *readLimiter {
	switch {
	case !q.perUser || who != nil && who.Admin:
		return nil
	case who == nil:
		return newAnonymousReadLimiter()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.usageLocked(who).readLimiter
}

// forget drops the users who have nothing open, and whose rate limits have recovered in full.
func (q *quotas) forget() {
	full := func(l *rate.Limiter) bool { return l.Tokens() >= float64(l.Burst()) }
	q.mu.Lock()
	defer q.mu.Unlock()
	for sub, u := range q.users {
		if u.sockets+u.requests == 0 && full(u.commands) && full(u.readLimiter.bytes) && full(u.readLimiter.uploads.bytes) {
			delete(q.users, sub)
		}
	}
}
