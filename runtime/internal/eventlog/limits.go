package eventlog

import (
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

const (
	// FrameBytes is what a frame of events holds, less room for its envelope.
	FrameBytes = protocol.EventsFrameBytes - 1024
	// BlockBytes ends a block. A reader far behind decodes one block for each frame.
	BlockBytes = 192 << 10
	// RecentBytes of the newest events stay in memory at most, which a full core commits in several seconds.
	RecentBytes = 64 << 20
	// Fewer stay while there are few sessions, since the store soon serves all their readers:
	// recentPerSession for each, and leastRecentBytes at least.
	recentPerSession = 8 << 10
	leastRecentBytes = 8 << 20
	// RecentFor is how long they stay. It outlasts a client's backoff.
	RecentFor = time.Minute
	// recentEvents bounds how far back one session's are looked for there.
	recentEvents = 4096
)
