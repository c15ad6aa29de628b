package runtime

import (
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// What agents ask for and read. Package [types] has the contract of each.
type (
	// RunError is [types.RunError].
	RunError = types.RunError
	// CallRequest is [types.CallRequest].
	CallRequest = types.CallRequest
	// Question is [types.Question].
	Question = types.Question
	// Exchange is [types.Exchange].
	Exchange = types.Exchange
	// Message is [types.Message].
	Message = types.Message
	// Mark is [types.Mark].
	Mark = types.Mark
	// Call is [types.Call].
	Call = types.Call
	// Approval is [types.Approval].
	Approval = types.Approval
)

// What the hook is asked, and answers. Package [types] has the contract of each.
type (
	// Hook is [types.Hook].
	Hook = types.Hook
	// HookRequest is [types.HookRequest].
	HookRequest = types.HookRequest
	// HookAnswer is [types.HookAnswer].
	HookAnswer = types.HookAnswer
	// Refusal is [types.Refusal].
	Refusal = types.Refusal
	// CredentialsRequest is [types.CredentialsRequest].
	CredentialsRequest = types.CredentialsRequest
)

// What [Config].Webhooks is given.
type (
	// Webhook is [types.Webhook].
	Webhook = types.Webhook
	// WebhookData is [types.WebhookData].
	WebhookData = types.WebhookData
)

// The types of a store. Package [store] has the contract of each.
type (
	// Key is [store.Key].
	Key = store.Key
	// LogID is [store.LogID].
	LogID = store.LogID
	// Record is [store.Record].
	Record = store.Record
	// Progress is [store.Progress].
	Progress = store.Progress
	// Index is [store.Index].
	Index = store.Index
	// Block is [store.Block].
	Block = store.Block
	// Entry is [store.Entry].
	Entry = store.Entry
	// EntryKey is [store.EntryKey].
	EntryKey = store.EntryKey
	// Span is [store.Span].
	Span = store.Span
	// EntryRange is [store.EntryRange].
	EntryRange = store.EntryRange
	// Listed is [store.Listed].
	Listed = store.Listed
	// Position is [store.Position].
	Position = store.Position
	// Reader is [store.Reader].
	Reader = store.Reader
	// Store is [store.Store].
	Store = store.Store
	// Tx is [store.Tx].
	Tx = store.Tx
	// Change is [store.Change].
	Change = store.Change
	// Write is [store.Write].
	Write = store.Write
	// SharedStore is [store.SharedStore].
	SharedStore = store.SharedStore
)

// The constants of package [store].
const (
	Format        = store.Format
	Due           = store.Due
	Oldest        = store.Oldest
	Never         = store.Never
	WriteNothing  = store.WriteNothing
	WriteProgress = store.WriteProgress
	WriteAll      = store.WriteAll
)

// The errors of package [store].
var (
	ErrLocked  = store.ErrLocked
	ErrDamaged = store.ErrDamaged
)

// ThreadID gives the id by which an upstream should know a thread of a session, from [RunInfo].Thread
// and [Turn.ThreadNumber]. These are the ids that an admin finds in the session's row.
func ThreadID(thread string, number int) string { return machine.ThreadID(thread, number) }
