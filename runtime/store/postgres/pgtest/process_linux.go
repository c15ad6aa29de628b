package pgtest

import "syscall"

// attributes end the server with the tests, even when those are killed.
func (p *process) attributes() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Pdeathsig: p.quit.(syscall.Signal)}
	if p.uid >= 0 {
		attributes.Credential = &syscall.Credential{Uid: uint32(p.uid), Gid: uint32(p.gid)}
	}
	return attributes
}
