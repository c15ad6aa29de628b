package runtime

// SessionsInMemory lets tests see that a session has left.
func (rt *Runtime) SessionsInMemory() (n int) {
	rt.eachSession(func(*session) { n++ })
	return n
}

// AwaitCommit lets a test's agent give each output a commit of its own.
func (t *Turn) AwaitCommit() { _ = t.exec.awaitCommit(t.exec.ctx) }
