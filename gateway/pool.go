package gateway

import (
	goruntime "runtime"
	"sync"
)

// pool runs short tasks on as few goroutines as it can. A goroutine for each write
// would cost a fifth of the server's capacity, and a fixed number of them could all
// be held up by peers that have stalled.
//
// So while tasks wait, one spare goroutine is always ready to run. It gets the
// CPU only if a core is free or the worker before it blocks, and then starts the next spare.
type pool[T any] struct {
	run func(T)

	mu    sync.Mutex
	queue []T
	head  int
	spare bool
}

func (p *pool[T]) submit(task T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.head > len(p.queue)/2 {
		n := copy(p.queue, p.queue[p.head:])
		clear(p.queue[n:])
		p.queue, p.head = p.queue[:n], 0
	}
	p.queue = append(p.queue, task)
	p.keepSpare()
}

func (p *pool[T]) keepSpare() {
	if !p.spare && p.head < len(p.queue) {
		p.spare = true
		go p.work()
	}
}

// growStack gives a new goroutine its stack in one step, while there are few frames
// to move. Doubling it three times from deep in a decoder costs more than the decoding.
//
//go:noinline
func growStack() {
	var frame [6 << 10]byte
	goruntime.KeepAlive(&frame)
}

func (p *pool[T]) work() {
	growStack()
	p.mu.Lock()
	p.spare = false
	for p.head < len(p.queue) {
		var task T
		task, p.queue[p.head] = p.queue[p.head], task
		p.head++
		p.keepSpare()
		p.mu.Unlock()
		p.run(task)
		p.mu.Lock()
	}
	p.mu.Unlock()
}
