package protocol

import "encoding/json"

// Command is what a frame asks to change in a session, with only the fields that count for it.
type Command interface{ command() }

// PromptCommand starts a run, or queues one.
type PromptCommand struct {
	// RunID is the prompt's idempotency key. If it is empty, the runtime makes one up.
	RunID    string
	Text     string
	IfBusy   IfBusy
	Replaces string
	// LastRunID, with Replaces, is the newest started run that the sender knows of.
	LastRunID string
	Context   json.RawMessage
	// Files are each a FileID of the session's, or a URL with its MediaType. Beside them, Text may be empty.
	Files []File
	// Agent names who is to answer. If it is empty, the default one does.
	Agent string
	// Metadata is JSON that is kept on the user's message.
	Metadata json.RawMessage
	// Tools are offered to the run, and a client runs them.
	Tools []ClientTool
}

// CancelCommand stops a run, or the active one if RunID is empty.
type CancelCommand struct {
	RunID string
	// All stops the active run and each queued prompt. RunID is then empty.
	All bool
}

// ApproveCommand answers an approval.
type ApproveCommand struct {
	ApprovalID string
	Approved   bool
	Reason     string
	Value      json.RawMessage
}

func (PromptCommand) command()  {}
func (CancelCommand) command()  {}
func (ApproveCommand) command() {}

// Command gives the command that f holds, or nil if it holds none.
func (f Frame) Command() Command {
	switch {
	case f.Type == Prompt:
		return PromptCommand{
			RunID: f.RunID, Text: f.Text, IfBusy: f.IfBusy, Replaces: f.Replaces, LastRunID: f.LastRunID, Context: f.Context, Tools: f.Tools,
			Agent: f.Agent, Metadata: f.Metadata, Files: f.Files,
		}
	case f.Type == Claim:
		return ClaimCommand{CallID: f.CallID, ClaimID: f.ClaimID}
	case f.Type == Result:
		return ResultCommand{ClaimCommand: ClaimCommand{CallID: f.CallID, ClaimID: f.ClaimID}, Output: f.Output, Error: f.Error}
	case f.Type == Cancel:
		return CancelCommand{RunID: f.RunID, All: f.All}
	case f.Type == Approve && f.Approved != nil:
		return ApproveCommand{ApprovalID: f.ApprovalID, Approved: *f.Approved, Reason: f.Reason, Value: f.Value}
	}
	return nil
}

// ResumeQuery says where a reader wants to go on. The zero query asks for all that is kept.
type ResumeQuery struct {
	// After and AfterTime are the seq and the time of the last event that the reader has.
	After, AfterTime *int64
	// Window is how many of the newest runs to send if After is nil, or cannot be served.
	Window int
	// Compact joins adjacent deltas into ranges.
	Compact bool
}

// ResumeQuery gives the query of a resume frame.
func (f Frame) ResumeQuery() ResumeQuery {
	return ResumeQuery{After: f.After, AfterTime: f.AfterTime, Window: f.Window, Compact: f.Compact}
}

// HistoryQuery asks for the events below Before, or for the newest if it is nil.
type HistoryQuery struct {
	Before *int64
	// Limit is how many runs to go back. The default is [HistoryRuns].
	Limit int
	// Compact joins adjacent deltas into ranges.
	Compact bool
}

// HistoryQuery gives the query of a history frame.
func (f Frame) HistoryQuery() HistoryQuery {
	return HistoryQuery{Before: f.Before, Limit: f.Limit, Compact: f.Compact}
}
