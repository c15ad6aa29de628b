package mcp

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
)

// pool holds the connections that belong to one user each. It closes those that are
// idle, and the one that has been idle longest when another needs its place.
type pool struct {
	limit int
	idle  time.Duration

	mu     sync.Mutex
	held   map[runtime.CredentialsRequest]*pooled
	closed bool
	// freed is closed, and replaced, when a connection falls idle.
	freed chan struct{}
	// closing waits for those that have left the pool.
	closing sync.WaitGroup
}

// pooled is one user's way to one server. The pool's mutex guards all but the source.
type pooled struct {
	*userSource
	uses      int
	idleSince time.Time
	expiry    *time.Timer
}

var errPoolClosed = errors.New("the MCP servers have been stopped")

// use calls do with the owner's source, which open makes if need be. If all places are in use, it waits for one.
func (p *pool) use(ctx context.Context, owner runtime.CredentialsRequest, open func() *userSource, do func(*userSource) error) error {
	for {
		p.mu.Lock()
		if p.closed {
			p.mu.Unlock()
			return errPoolClosed
		}
		conn, evicted := p.takeLocked(owner, open)
		freed := p.freed
		p.mu.Unlock()
		if conn != nil {
			defer p.release(owner, conn)
			p.discard(evicted)
			return do(conn.userSource)
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return errors.New("all connections for users are in use")
		}
	}
}

// takeLocked gives nil if there is no place. The caller must discard the one that it evicted.
func (p *pool) takeLocked(owner runtime.CredentialsRequest, open func() *userSource) (conn, evicted *pooled) {
	if p.held[owner] == nil && len(p.held) >= p.limit {
		var oldest runtime.CredentialsRequest
		for other, c := range p.held {
			if c.uses == 0 && (evicted == nil || c.idleSince.Before(evicted.idleSince)) {
				oldest, evicted = other, c
			}
		}
		if evicted == nil {
			return nil, nil
		}
		p.removeLocked(oldest)
	}
	if p.held[owner] == nil {
		p.held[owner] = &pooled{userSource: open()}
	}
	conn = p.held[owner]
	conn.uses++
	conn.stopExpiry()
	return conn, evicted
}

func (c *pooled) stopExpiry() {
	if c.expiry != nil {
		c.expiry.Stop()
	}
}

func (p *pool) release(owner runtime.CredentialsRequest, conn *pooled) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn.uses--
	if conn.uses > 0 || p.closed {
		return
	}
	close(p.freed)
	p.freed, conn.idleSince = make(chan struct{}), time.Now()
	after := p.idle
	if conn.refused.Load() {
		after = 0
	}
	conn.expiry = time.AfterFunc(after, func() {
		var expired *pooled
		p.mu.Lock()
		if p.held[owner] == conn && conn.uses == 0 {
			expired = p.removeLocked(owner)
		}
		p.mu.Unlock()
		p.discard(expired)
	})
}

// removeLocked takes a connection out of the pool. The caller must discard it.
func (p *pool) removeLocked(owner runtime.CredentialsRequest) *pooled {
	conn := p.held[owner]
	delete(p.held, owner)
	conn.stopExpiry()
	p.closing.Add(1)
	return conn
}

func (p *pool) discard(conn *pooled) {
	if conn != nil {
		conn.close()
		p.closing.Done()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	if !p.closed {
		p.closed = true
		close(p.freed)
	}
	for owner := range p.held {
		go p.discard(p.removeLocked(owner))
	}
	p.mu.Unlock()
	p.closing.Wait()
}
