package gateway

import "sync"

// pool runs the sockets' writers on as few goroutines as it can. A goroutine for
// each write would cost a fifth of the server's capacity, and a fixed number of
// them could all be held up by readers that have stalled.
//
// So while sockets wait, one spare goroutine is always ready to run. It gets the
// CPU only if a core is free or the worker before it blocks, and then starts the next spare.
type pool struct {
	mu    sync.Mutex
	queue []*socket
	head  int
	spare bool
}

func (p *pool) submit(s *socket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.head > len(p.queue)/2 {
		n := copy(p.queue, p.queue[p.head:])
		clear(p.queue[n:])
		p.queue, p.head = p.queue[:n], 0
	}
	p.queue = append(p.queue, s)
	p.keepSpare()
}

func (p *pool) keepSpare() {
	if !p.spare && p.head < len(p.queue) {
		p.spare = true
		go p.work()
	}
}

func (p *pool) work() {
	p.mu.Lock()
	for p.spare = false; p.head < len(p.queue); p.mu.Lock() {
		s := p.queue[p.head]
		p.queue[p.head] = nil
		p.head++
		p.keepSpare()
		p.mu.Unlock()
		s.write()
	}
	p.mu.Unlock()
}
