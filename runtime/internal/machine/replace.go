package machine

import (
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// startsPerRead bounds one read of start entries.
const startsPerRead = 1000

// laterRuns is what the runs that started after a replaced one have done to it.
type laterRuns struct {
	// log and progress say how far the log went when they were read.
	log      store.LogID
	progress store.Progress
	// newest is the seq of the last run.started, unless the run is dropped from the conversation.
	newest  int64
	dropped bool
}

// replaced gives the seq of the run.started that a prompt replaces. If the sender may not
// replace it, or the decision must be suspended to find out, it gives nil and the answer.
func (p *prompt) replaced(d *Decision) (*int64, protocol.Answer) {
	var run, last RunEntry
	if p.LastRunID != "" {
		d.get(RunName(p.LastRunID), &last)
	}
	d.get(RunName(p.Replaces), &run)
	switch {
	case run.Started == nil:
		return nil, refuse(protocol.NotFound, "replaces names %s, which is no run that started in this session", p.Replaces)
	case !p.later.holds(d):
		asOf := laterRuns{log: d.Record.Log, progress: d.Record.Progress}
		return nil, d.suspend(func(entries func(store.EntryRange) ([]store.Entry, error)) error {
			err := asOf.read(entries, *run.Started)
			p.later = asOf
			return err
		})
	case p.later.dropped:
		return nil, refuse(protocol.Conflict, "the conversation has changed: the run that replaces names is no longer in it")
	case p.LastRunID != "" && (last.Started == nil || *last.Started != p.later.newest):
		return nil, refuse(protocol.Conflict, "the conversation has changed: lastRunId is not its newest run")
	}
	return run.Started, protocol.Answer{}
}

// holds reports whether l is still true. A run that is dropped stays so, and while a run is active no other starts.
func (l *laterRuns) holds(d *Decision) bool {
	stillActive := d.State.Run != nil && d.State.Run.Seq == l.newest
	return l.log == d.Record.Log && (l.dropped || stillActive || l.progress == d.Record.Progress)
}

// read goes through the runs that started after the run.started at seq.
func (l *laterRuns) read(entries func(store.EntryRange) ([]store.Entry, error), seq int64) error {
	for l.newest = seq; ; {
		page, err := entries(store.EntryRange{From: StartName(l.newest + 1), To: StartName(l.progress.Next), Limit: startsPerRead})
		for _, entry := range page {
			var start StartEntry
			if err := DecodeEntry(entry.Name, entry.Value, &start); err != nil {
				return err
			}
			l.newest = entry.Seq
			l.dropped = l.dropped || start.Replaces != nil && *start.Replaces <= seq
		}
		if err != nil || l.dropped || len(page) < startsPerRead {
			return err
		}
	}
}
