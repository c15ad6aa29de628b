package flap

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strings"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
)

// stored reads a whole log as history, which comes from the store where a resume may
// come from memory. Deltas are joined into ranges, as a page gets them.
func (r *run) stored(ctx context.Context, s *session) (events []json.RawMessage, err error) {
	for before := int64(math.MaxInt32); ; {
		var page protocol.Answer
		path := fmt.Sprintf("%s/history?compact=true&before=%d", client.SessionPath(s.id), before)
		if err := r.call(ctx, s, http.MethodGet, path, &page); err != nil {
			return nil, fmt.Errorf("read the history of session %s: %w", s.id, err)
		}
		events = append(page.Events, events...)
		if len(page.Events) == 0 || page.HasMore == nil || !*page.HasMore {
			return events, nil
		}
		first, err := protocol.DecodeEvent(events[0])
		if err != nil || firstSeq(first) >= before {
			return events, nil //nolint:nilerr // equals says what is wrong with them
		}
		before = firstSeq(first)
	}
}

func firstSeq(e protocol.Event) int64 {
	if e.From != nil {
		return *e.From
	}
	return e.Seq
}

// joined gives the events that were seen from seq first to seq last as one range, or nil
// if they differ in more than their numbers and their text.
func (l *ledger) joined(first, last int64) *protocol.Event {
	whole := l.event(last)
	if whole == nil || first > last {
		return nil
	}
	var text strings.Builder
	for seq := first; seq <= last; seq++ {
		e := l.event(seq)
		if e.Type != whole.Type || e.Data.MessageID != whole.Data.MessageID {
			return nil
		}
		text.WriteString(e.Data.Text)
	}
	whole.Data.Text = text.String()
	if first < last {
		whole.From = &first
	}
	return whole
}

// equals checks that the store has all that the readers saw, and nothing else.
func (l *ledger) equals(stored []json.RawMessage) error {
	var next int64
	for _, raw := range stored {
		e, err := protocol.DecodeEvent(raw)
		if err != nil {
			return l.broken(logcheck.Sequence, fmt.Sprintf("%v: %.200q", err, raw), l.event(next-1))
		}
		if !bytes.Equal(protocol.AppendJSON(nil, l.joined(next, e.Seq)), protocol.AppendJSON(nil, e)) {
			return l.broken(agreement, fmt.Sprintf("from seq %d on, the store differs from what readers saw", next), l.event(next), &e)
		}
		next = e.Seq + 1
	}
	if lost := l.event(next); lost != nil {
		return l.broken(agreement, fmt.Sprintf("seq %d was seen, and the store lacks it", next), lost)
	}
	return nil
}
