package machine

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/types"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

func (d *Decision) requestApproval(q types.Question, callID string) {
	r, timeout := d.State.Run, d.ApprovalMillis
	if q.Timeout != 0 {
		timeout = q.Timeout.Milliseconds()
	}
	a := openApproval{
		// With the time in it, an answer meant for a deleted or restored log approves nothing in this one.
		ID:        d.nextID("a") + "-" + strconv.FormatInt(d.Now, 36),
		CallID:    callID,
		ExpiresAt: d.Now + max(timeout, 1),
	}
	a.Seq = d.log(protocol.ApprovalRequested, protocol.Data{
		RunID: r.ID, ApprovalID: a.ID, CallID: callID, Prompt: q.Prompt, Schema: q.Schema, ExpiresAt: a.ExpiresAt, Part: q.Part,
	})
	d.put(approvalName(a.ID), a.Seq, ApprovalEntry{Schema: q.Schema})
	d.putPrivate(PrivateName(a.Seq), a.Seq, q.Private)
	r.Approvals = append(r.Approvals, a)
	d.notify(types.ApprovalRequested, types.WebhookData{RunID: r.ID, User: r.User, ApprovalID: a.ID, ExpiresAt: a.ExpiresAt})
}

// approve answers an approval. The first answer stands.
type approve struct {
	protocol.ApproveCommand
	Sender
	// checked is set once Value has been held against the approval's schema, and misfit if it failed.
	checked bool
	misfit  error
}

func (a *approve) apply(d *Decision) protocol.Answer {
	var entry ApprovalEntry
	if !d.get(approvalName(a.ApprovalID), &entry) {
		return refuse(protocol.NotFound, "approvalId %s names no approval in this session", a.ApprovalID)
	}
	i := -1
	if r := d.State.Run; r != nil {
		i = slices.IndexFunc(r.Approvals, func(open openApproval) bool { return open.ID == a.ApprovalID })
	}
	if i < 0 {
		return protocol.Answer{Type: "ack", Outcome: entry.Outcome}
	}
	if overLimit := d.askPlace(d.State.Run.User); overLimit != nil {
		return protocol.Refusal(overLimit)
	}
	data := protocol.Data{Outcome: protocol.Denied, By: a.User, Reason: a.Reason}
	if a.Approved {
		if entry.Schema != nil && !a.checked {
			return d.suspend(func(func(store.EntryRange) ([]store.Entry, error)) error {
				a.checked, a.misfit = true, satisfies(entry.Schema, a.Value)
				return nil
			})
		}
		if a.misfit != nil {
			why := strings.ReplaceAll(strings.Join(strings.Fields(a.misfit.Error()), " "), "at '': ", "")
			return refuse(protocol.BadFrame, "value does not satisfy the approval's schema: %.500s", why)
		}
		data.Outcome, data.Value = protocol.Approved, a.Value
	}
	d.resolve(i, data)
	return protocol.Answer{Type: "ack", Outcome: data.Outcome}
}

// expire ends all that has waited for a user or a client until its deadline.
func (d *Decision) expire() {
	for r := d.State.Run; r != nil; {
		i := slices.IndexFunc(r.Approvals, func(a openApproval) bool { return a.ExpiresAt <= d.Now })
		if i < 0 {
			d.expireCalls(r)
			return
		}
		d.resolve(i, protocol.Data{Outcome: protocol.Expired})
	}
}

// resolve ends an approval, and with it the call that waits for it.
func (d *Decision) resolve(i int, data protocol.Data) {
	r := d.State.Run
	at := r.callIndex(r.Approvals[i].CallID)
	d.logResolution(i, data)
	if at < 0 {
		return
	}
	switch c := &r.Calls[at]; {
	case c.Phase == reported:
		c.Denied = c.Denied || data.Outcome != protocol.Approved // Of several questions, one no stands.
	case data.Outcome == protocol.Approved:
		c.Phase = cleared
	case data.Outcome == protocol.Expired:
		d.abandonCall(c.ID, protocol.Denied, "Nobody approved this call in time, so it did not run.")
	default:
		d.abandonCall(c.ID, protocol.Denied, strings.TrimSpace("The user denied this call. "+data.Reason))
	}
}

func (d *Decision) logResolution(i int, data protocol.Data) {
	r := d.State.Run
	a := r.Approvals[i]
	data.ApprovalID = a.ID
	d.log(protocol.ApprovalResolved, data)
	d.put(approvalName(a.ID), a.Seq, ApprovalEntry{Outcome: data.Outcome})
	r.Approvals = slices.Delete(r.Approvals, i, i+1)
}

// maxChecks bounds how often a part of a value is held against a part of its schema.
// Under a recursive union that number doubles with each level of the value.
const maxChecks = 10_000

var errTooManyChecks = errors.New("it takes too long to check; send one that is smaller, or nests less")

// satisfies checks a value, which is null if absent, against a schema, if there is one.
func satisfies(schema, value json.RawMessage) error {
	if schema == nil {
		return nil
	}
	var made checks
	compiled, err := compileSchema(schema, &made)
	if err != nil {
		return err
	}
	var decoded any
	// As float64, a number such as 1e999999999 is refused instead of being worked out.
	if value != nil {
		if err := json.Unmarshal(value, &decoded); err != nil {
			return err
		}
	}
	err = compiled.Validate(decoded)
	if made > maxChecks {
		return errTooManyChecks
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		for len(invalid.Causes) > 0 {
			invalid = invalid.Causes[0]
		}
		return invalid
	}
	return err
}

// CheckSchema fails for a schema that cannot be held against a value.
func CheckSchema(schema json.RawMessage) error {
	_, err := compileSchema(schema, new(checks))
	return err
}

// compileSchema gives a schema that counts its checks in made.
func compileSchema(schema json.RawMessage, made *checks) (*jsonschema.Schema, error) {
	const url = "holdfast:approval"
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // a $ref reads no file
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{URL: "holdfast:checks", Compile: made.attach})
	compiler.AssertVocabs()
	if err := compiler.AddResource(url, doc); err != nil {
		return nil, err
	}
	return compiler.Compile(url)
}

type checks int

// attach makes a part of a schema count its checks, and fail once there are too many.
// It does so as a format, the one hook that the library calls before it descends.
func (made *checks) attach(part *jsonschema.CompilerContext, _ map[string]any) (jsonschema.SchemaExt, error) {
	schema := part.Enqueue(nil)
	format := jsonschema.Format{Validate: func(any) error { return nil }}
	if schema.Format != nil {
		format = *schema.Format
	}
	schema.Format = &jsonschema.Format{Name: format.Name, Validate: func(value any) error {
		*made++
		if *made > maxChecks {
			return errTooManyChecks
		}
		return format.Validate(value)
	}}
	return nil, nil
}
