package logread

import (
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/tidwall/gjson"
)

// Head names the last event of a log. After a failover the same seq may be given to another
// event, but at another time. So a log that still has that event has all before it too.
type Head struct {
	Log       store.LogID
	Seq, Time int64
}

// HeadOf gives the head of a record's log.
func HeadOf(r *store.Record) Head { return Head{r.Log, r.Next - 1, r.Time} }

// Head gives the head of the view's log.
func (v View) Head() Head { return Head{v.Log, v.Next - 1, v.Time} }

// In reports whether the first of blocks holds the event.
func (h Head) In(blocks []store.Block) bool {
	line, _ := eventlog.JoinBlocks(nil, blocks[:min(len(blocks), 1)], h.Seq, h.Seq+1)
	return len(line) > 0 && gjson.GetBytes(line, "time").Int() == h.Time
}
