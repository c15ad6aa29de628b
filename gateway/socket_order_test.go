package gateway_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/gatewaytest"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/stretchr/testify/require"
)

// orderModel is what a client knows of its socket. It checks each frame that comes against docs/protocol.md.
type orderModel struct {
	t  *testing.T
	mu sync.Mutex
	// unanswered is in the order sent.
	unanswered []sentFrame
	// heads has the last seq of each attached session.
	heads  map[string]int64
	passes int
}

type sentFrame struct {
	protocol.Frame
	at time.Time
}

const modelSessions = 3

func (m *orderModel) sent(frame protocol.Frame) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unanswered = append(m.unanswered, sentFrame{frame, time.Now()})
}

func (m *orderModel) received(f gatewaytest.Frame) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f.Type == "events" {
		require.Contains(m.t, m.heads, f.SessionID)
		for _, e := range gatewaytest.Decode(m.t, f.Events) {
			m.heads[f.SessionID]++
			require.Equal(m.t, m.heads[f.SessionID], e.Seq)
		}
		return
	}
	i := slices.IndexFunc(m.unanswered, func(s sentFrame) bool { return s.ID == f.ID })
	require.NotEqual(m.t, -1, i, f.Raw)
	frame, late := m.unanswered[i], map[string]bool{}
	for _, passed := range m.unanswered[:i] {
		late[passed.SessionID] = late[passed.SessionID] || time.Since(passed.at) >= time.Second
		require.True(m.t, late[passed.SessionID] && passed.SessionID != frame.SessionID, "%v passed %v", frame, passed)
		m.passes++
	}
	m.unanswered = slices.Delete(m.unanswered, i, i+1)

	_, attached := m.heads[frame.SessionID]
	switch {
	case f.Error != nil:
		require.Contains(m.t, []protocol.Code{protocol.TooLarge, protocol.Busy}, f.Code)
		require.False(m.t, f.Code == protocol.TooLarge && attached, "an attached session needs no room")
	case frame.Type == protocol.Ping:
		require.Equal(m.t, m.heads, f.Heads)
		require.LessOrEqual(m.t, time.Since(frame.at), time.Second)
	case frame.Type == protocol.Leave:
		delete(m.heads, frame.SessionID)
	case frame.Type == protocol.Resume:
		m.heads[frame.SessionID] = -1
	case frame.Type == protocol.Prompt && !attached:
		m.heads[frame.SessionID] = *f.Seq - 1
	}
	require.LessOrEqual(m.t, len(m.heads), modelSessions)
}

func TestOnlyAnAnswerThatIsASecondLateIsPassedAndNeverByItsOwnSession(t *testing.T) {
	passes := 0
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { passes += playRandomFrames(t, seed) })
		})
	}
	require.Positive(t, passes)
}

// playRandomFrames sends frames to a server whose store is now and then slow, and counts the answers that were passed.
func playRandomFrames(t *testing.T, seed uint64) int {
	sessions := []string{"a", "b", "c", "d"}
	store := newStore(t, sessions...)
	delays := rand.New(rand.NewPCG(seed, 1))
	store.delay = func() time.Duration {
		return []time.Duration{0, 0, 0, 1, 1, 20, 300, 1500}[delays.IntN(8)] * time.Millisecond
	}
	socket := servePipes(t, runtime.Config{Store: store, Limits: protocol.Limits{SessionsPerSocket: modelSessions}}, gateway.Config{}).dial(t, nil)
	model := &orderModel{t: t, heads: map[string]int64{}}
	const frames = 100
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		rng := rand.New(rand.NewPCG(seed, 2))
		for i := range frames {
			id := sessions[rng.IntN(len(sessions))]
			frame := []protocol.Frame{
				pingFrame, resumeOf(id), historyOf(id), promptOf(id, fmt.Sprint("p", i), "/stream 2 0"), {Type: protocol.Leave, SessionID: id},
			}[rng.IntN(5)]
			frame.ID = fmt.Sprint(i)
			model.sent(frame)
			socket.Send(frame)
			time.Sleep([]time.Duration{0, 0, 10, 700}[rng.IntN(4)] * time.Millisecond)
		}
	})
	for answers := 0; answers < frames; {
		frame := socket.Next()
		model.received(frame)
		if frame.Type != "events" {
			answers++
		}
	}
	return model.passes
}
