package agent_test

import (
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// pausingModel answers in memory, so in fake time. It pauses before its first word, and before its end.
type pausingModel struct{ before, after time.Duration }

func (m pausingModel) RoundTrip(*http.Request) (*http.Response, error) {
	body, out := io.Pipe()
	go func() {
		defer out.Close()
		_, _ = io.WriteString(out, stream(delta(`"role":"assistant"`)))
		time.Sleep(m.before)
		_, _ = io.WriteString(out, stream(delta(`"content":"Hi"`)))
		time.Sleep(m.after)
		_, _ = io.WriteString(out, stream(finish("stop"), "[DONE]"))
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
}

func TestUsersHearOfAModelThatIsSlowToBegin(t *testing.T) {
	for model, slow := range map[pausingModel]bool{{before: 50 * time.Second}: true, {19 * time.Second, 30 * time.Second}: false} {
		synctest.Test(t, func(t *testing.T) {
			answering, err := openaiAPI().new(agent.Config{URL: "http://127.0.0.1/v1", Model: "m", Transport: model})
			require.NoError(t, err)
			s := runtimetest.Open(t, runtimetest.Start(t, runtime.Config{Agent: answering}), "a")
			began := time.Now()
			s.Prompt("r", "hi")
			events := s.Until(runtimetest.Ended("r"))
			require.Equal(t, "Hi", runtimetest.Text(events))
			notices := runtimetest.All(events, protocol.RunRetrying)
			if !slow {
				require.Empty(t, notices)
				return
			}
			require.Len(t, notices, 1)
			require.Equal(t, "upstream_slow", notices[0].Code)
			require.Equal(t, 1, notices[0].Attempt)
			require.WithinDuration(t, began, time.UnixMilli(notices[0].RetryAt), time.Second)
		})
	}
}
