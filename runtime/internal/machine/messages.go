package machine

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
	"strconv"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// DeltaBytes bounds the text of one delta, so that even escaped it fits a frame.
const DeltaBytes = 32 << 10

// writeIn logs a batch of messages as runs that begin and end in one commit.
type writeIn struct {
	protocol.MessagesCommand
	Sender
	// runs holds the messages of each run. A user's message starts one.
	runs   [][]protocol.NewMessage
	digest [sha256.Size]byte
	size   int
}

func newWriteIn(c protocol.MessagesCommand, from Sender) *writeIn {
	encoded := protocol.AppendJSON(nil, c.Messages)
	w := &writeIn{MessagesCommand: c, Sender: from, digest: sha256.Sum256(encoded), size: len(encoded)}
	for i, m := range c.Messages {
		if i == 0 || m.Role == protocol.RoleUser {
			w.runs = append(w.runs, nil)
		}
		m.By = cmp.Or(m.By, from.User)
		w.runs[len(w.runs)-1] = append(w.runs[len(w.runs)-1], m)
	}
	return w
}

// Each message adds a few events and entries.
func (w *writeIn) traits() Traits { return Traits{Bytes: w.size + 8*InputBytes*len(w.Messages)} }

func (w *writeIn) runID(i int) string { return w.RunID + "." + strconv.Itoa(i+1) }

func (w *writeIn) apply(d *Decision) protocol.Answer {
	// It looks at all of its runs: retention may have removed the first, and a prompt may have taken a later id.
	known := make([]RunEntry, len(w.runs))
	for i := range known {
		d.get(RunName(w.runID(i)), &known[i])
	}
	used := slices.IndexFunc(known, func(e RunEntry) bool { return e.Digest != nil })
	var missing *protocol.Error
	for _, m := range w.Messages {
		_, err := d.describeFiles(m.Files)
		missing = cmp.Or(missing, err)
	}
	switch {
	case len(d.Missing) > 0:
		return protocol.Answer{}
	case used >= 0 && bytes.Equal(known[used].Digest, w.digest[:]):
		return promptAck(w.RunID, known[used].Seq, true)
	case used >= 0:
		return refuse(protocol.Conflict, "runId %s was used with other messages; choose a new runId", w.runID(used))
	case missing != nil:
		return protocol.Refusal(missing)
	case d.State.Status() != "idle" && w.IfBusy != protocol.Interrupt:
		return refuse(protocol.Busy, "another run is active; wait for its end, or set ifBusy to interrupt")
	}
	d.create()
	d.listed = true
	if d.Record.Next == 0 && !d.State.Renamed {
		files, _ := d.describeFiles(w.Messages[0].Files)
		d.State.Title = TitleOfMessage(w.Messages[0].Text, files)
	}
	if d.State.Run != nil {
		d.endRun(protocol.RunCancelled, protocol.Data{})
	}
	first := d.Record.Next
	for i, messages := range w.runs {
		d.beginRun(&Run{ID: w.runID(i), User: messages[0].By}, RunEntry{Seq: d.Record.Next, Digest: w.digest[:]}, nil)
		for _, m := range messages {
			d.logMessage(m)
		}
		d.endRun(protocol.RunCompleted, protocol.Data{})
	}
	return promptAck(w.RunID, first, false)
}

func (d *Decision) logMessage(m protocol.NewMessage) {
	data := protocol.Data{RunID: d.State.Run.ID, MessageID: d.nextID("m"), By: m.By}
	files, _ := d.describeFiles(m.Files) // apply has found each
	if m.Role == protocol.RoleUser {
		data.Text, data.Files, data.Metadata = m.Text, files, m.Metadata
		d.log(protocol.MessageUser, data)
		return
	}
	d.log(protocol.MessageStarted, data)
	for rest := m.Text; rest != ""; {
		n := len(rest)
		if n > DeltaBytes {
			n = WholeCharacters(rest[:DeltaBytes])
		}
		d.logDelta(protocol.MessageDelta, data.MessageID, "", []byte(rest[:n]))
		rest = rest[n:]
	}
	for _, file := range files {
		event := file.Data()
		event.RunID, event.MessageID = data.RunID, data.MessageID
		d.log(protocol.FileEvent, event)
	}
	d.log(protocol.MessageCompleted, protocol.Data{MessageID: data.MessageID, Status: protocol.Completed, Metadata: m.Metadata})
}
