package machine

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// digestOf sums up what a client sent. Text alone gives its SHA-256, as in format 1.
// Each further field follows a byte that UTF-8 never holds.
func digestOf(c protocol.PromptCommand) []byte {
	digest := sha256.New()
	digest.Write([]byte(c.Text))
	if c.Agent != "" {
		digest.Write(protocol.AppendJSON([]byte("\xffagent"), c.Agent))
	}
	if c.Metadata != nil {
		digest.Write(protocol.AppendJSON([]byte("\xffmetadata"), c.Metadata))
	}
	if len(c.Tools) > 0 {
		digest.Write(protocol.AppendJSON([]byte("\xfftools"), c.Tools))
	}
	if len(c.Files) > 0 {
		digest.Write(protocol.AppendJSON([]byte("\xfffiles"), c.Files))
	}
	return digest.Sum(nil)
}

// repeated answers a prompt whose runId has this entry.
func (known RunEntry) repeated(runID string, digest []byte) protocol.Answer {
	if !bytes.Equal(known.Digest, digest) {
		return refuse(protocol.Conflict, "runId %s was used with other text or fields; choose a new runId", runID)
	}
	return promptAck(runID, known.Seq, true)
}

// Repeated gives the answer that [Decide] would give a prompt whose runId the session has, or else nil.
func Repeated(c protocol.PromptCommand, entry func(name string) ([]byte, error)) (*protocol.Answer, error) {
	value, err := entry(RunName(c.RunID))
	if value == nil {
		return nil, err
	}
	var known RunEntry
	if err := json.Unmarshal(value, &known); err != nil {
		return nil, fmt.Errorf("%w: entry %s: %w", store.ErrDamaged, RunName(c.RunID), err)
	}
	return new(known.repeated(c.RunID, digestOf(c))), nil
}
