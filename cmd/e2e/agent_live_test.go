//go:build live

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
)

const liveStory = "Write a long story about a lighthouse keeper."

func TestLive(t *testing.T) {
	dir := os.Getenv("HOLDFAST_LIVE_DIR")
	if dir == "" {
		t.Fatal("run these tests with make test-live")
	}
	model := liveStart(t, "/health", "llama-server", "--model", filepath.Join(dir, "model.gguf"),
		"--host", "127.0.0.1", "--port", "PORT", "--ctx-size", "1024", "--parallel", "1", "--threads", "1", "--slots")
	python := liveStart(t, "/payments", filepath.Join(dir, "py", "bin", "python"), filepath.Join("live", "agent.py"), "PORT", model+"/v1")
	const params = `{"temperature":0,"max_tokens":60}`
	for name, args := range map[string][]string{
		"openai":           {"--agent-url", model + "/v1", "--model", "smollm2", "--agent-params", params},
		"openai-responses": {"--agent-url", model + "/v1", "--model", "smollm2", "--agent-params", `{"temperature":0,"max_output_tokens":60}`},
		"anthropic":        {"--agent-url", model, "--model", "smollm2", "--agent-params", params},
		"agui":             {"--agent-url", python + "/chat"},
	} {
		t.Run(name, func(t *testing.T) {
			server := testkit.Serve(t, nil, append(args, "--agent", name)...)
			c := liveDropAndResume(t, server)
			liveCancel(t, c, model)
			c.prompt("r3", "What is the capital of France? Answer in one word.")
			c.expect("r3", "…Paris… run.completed")
		})
	}

	t.Run("context overflow", func(t *testing.T) {
		c := agentOpen(t, testkit.Serve(t, nil, "--agent", "openai", "--agent-url", model+"/v1", "--model", "smollm2", "--agent-params", `{"max_tokens":2}`))
		for _, runID := range []string{"r1", "r2"} {
			c.prompt(runID, strings.Repeat("word ", 600))
			c.expect(runID, "…run.completed")
		}
		if calls := runtimetest.All(c.ended("r2"), protocol.RunUsage); len(calls) != 2 {
			t.Errorf("want a refused call and a shorter one, got %d calls", len(calls))
		}
	})

	t.Run("agui interrupts", func(t *testing.T) {
		server := testkit.Serve(t, nil, "--agent", "agui", "--agent-url", python+"/tools")
		c := agentOpen(t, server)
		c.prompt("r1", "pay")
		id := c.asked("r1")
		server.Kill()
		server.Start()
		c = agentOpen(t, server)
		c.approve(id, true)
		c.expect("r1", "[pay completed: local paid 5]The tool said: local paid 5 run.completed")
		c.prompt("r2", "pay")
		c.approve(c.asked("r2"), false)
		c.expect("r2", "[pay denied: …]The tool said: … run.completed")
		c.prompt("r3", "pay")
		c.asked("r3")
		c.Do(protocol.Frame{Type: protocol.Cancel, SessionID: "a"})
		for _, runID := range []string{"r4", "r5"} {
			c.prompt(runID, "hello "+runID)
			c.expect(runID, "You said: hello "+runID+" run.completed")
		}
		if payments := liveGet(python + "/payments"); payments != "[5]" {
			t.Errorf("payments: %s, want one", payments)
		}
	})
}

func liveDropAndResume(t *testing.T, server *testkit.Server) agentChat {
	first := agentOpen(t, server)
	first.prompt("r1", liveStory)
	before := first.Until(runtimetest.Is(protocol.MessageDelta))
	_ = first.CloseNow()

	second := server.Dial()
	head := *second.Do(protocol.Frame{Type: "resume", SessionID: "a", After: &before[len(before)-1].Seq}).Head
	after := second.Until(runtimetest.Ended("r1"))
	if last := after[len(after)-1]; last.Type != protocol.RunCompleted || last.Seq <= head {
		t.Fatalf("the run should have been under way at seq %d, and complete: %+v", head, last)
	}
	replay := agentOpen(t, server)
	whole := replay.ended("r1")
	if !reflect.DeepEqual(append(before[:len(before):len(before)], after...), whole) {
		t.Error("what came before the drop and after it differs from the replay")
	}
	usage, _ := json.Marshal(runtimetest.All(whole, protocol.RunUsage))
	t.Logf("dropped at seq %d of %d: %.100q %s", len(before)-1, len(whole)-1, runtimetest.Text(whole), usage)
	return replay
}

func liveCancel(t *testing.T, c agentChat, model string) {
	start := int64(len(c.Events))
	c.prompt("r2", liveStory)
	c.Until(func(e protocol.Event) bool { return e.Type == protocol.MessageDelta && e.Seq > start })
	c.Do(protocol.Frame{Type: protocol.Cancel, SessionID: "a"})
	c.expect("r2", "… run.cancelled")
	var slots []struct {
		Processing bool `json:"is_processing"`
		Next       []struct {
			Decoded int `json:"n_decoded"`
		} `json:"next_token"`
	}
	liveAwait(t, "the model to stop", func() bool {
		return json.Unmarshal([]byte(liveGet(model+"/slots")), &slots) == nil && !slots[0].Processing
	})
	if decoded := slots[0].Next[0].Decoded; decoded >= 60 {
		t.Errorf("the model went on to its limit of %d tokens", decoded)
	} else {
		t.Logf("the model stopped after %d of 60 tokens", decoded)
	}
}
