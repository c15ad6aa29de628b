package wire

import "sync"

// Pool runs short tasks on as few goroutines as it can. A goroutine for each write
// would cost a fifth of the server's capacity, and a fixed number of them could all
// be held up by peers that have stalled.
//
// So while tasks wait, one spare goroutine is always ready to run. It gets the
// CPU only if a core is free or the worker before it blocks, and then starts the next spare.
type Pool[T any] struct {
	// Run carries out a task, and may block. Set it before the first Submit.
	Run func(T)

	mu    sync.Mutex
	queue []T
	head  int
	spare bool
}

// Submit queues a task. It does not wait.
func (p *Pool[T]) Submit(task T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.head > len(p.queue)/2 {
		n := copy(p.queue, p.queue[p.head:])
		clear(p.queue[n:])
		p.queue, p.head = p.queue[:n], 0
	}
	p.queue = append(p.queue, task)
	p.keepSpareLocked()
}

func (p *Pool[T]) keepSpareLocked() {
	if !p.spare && p.head < len(p.queue) {
		p.spare = true
		go p.work()
	}
}

func (p *Pool[T]) work() {
	p.mu.Lock()
	p.spare = false
	for p.head < len(p.queue) {
		var task T
		task, p.queue[p.head] = p.queue[p.head], task
		p.head++
		p.keepSpareLocked()
		p.mu.Unlock()
		p.Run(task)
		p.mu.Lock()
	}
	p.mu.Unlock()
}
