package coalesce

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// muteBytes may gather in a muted socket before the kernel tells of them.
const muteBytes = 32 << 10

// socket can be muted. Go polls each socket whether or not it is being read, so
// otherwise each token would wake the process, which costs more than reading it.
type socket struct {
	tcp *net.TCPConn
	// muted is nil unless the socket is.
	muted syscall.RawConn
	// try reads into p without waiting, and sets n and err. It is kept so that a read allocates nothing.
	try func(fd uintptr) bool
	p   []byte
	n   int
	err error
}

// mute holds until a read finds nothing.
func (s *socket) mute() {
	if s.muted == nil {
		s.muted, _ = s.tcp.SyscallConn() // it fails only for a nil connection
		_ = s.wakeAt(muteBytes)          // then it is woken as before
		s.try = func(fd uintptr) bool {
			s.n, s.err = syscall.Read(int(fd), s.p)
			return true
		}
	}
}

func (s *socket) wakeAt(bytes int) (err error) {
	closed := s.muted.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes) })
	return errors.Join(closed, err)
}

func (s *socket) Read(p []byte) (int, error) {
	if s.muted != nil {
		s.p = p
		err := s.muted.Read(s.try)
		s.p = nil
		switch {
		case err != nil:
			return 0, err
		case s.n > 0:
			return s.n, nil
		case s.err != nil && !errors.Is(s.err, syscall.EAGAIN):
			return 0, os.NewSyscallError("read", s.err)
		}
		if err := s.wakeAt(1); err != nil {
			return 0, err
		}
		s.muted = nil
	}
	return s.tcp.Read(p)
}
