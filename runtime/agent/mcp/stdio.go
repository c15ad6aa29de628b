package mcp

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/tidwall/gjson"
)

const (
	readBytes = 64 << 10
	// damageWait is how long a call waits after a broken copy of its answer, which may have been only a log line.
	damageWait = time.Second
)

// stdioConn is the SDK's connection to a child. All calls share the child's output, and so may
// its log, so only the end of that output is an error.
type stdioConn struct {
	translator
	// stop ends the child, and with it the reading and writing. lost hears that the child is gone.
	stop, lost func()

	incoming chan jsonrpc.Message
	outgoing chan []byte
	ended    context.Context
	end      context.CancelFunc
	loops    sync.WaitGroup

	mu sync.Mutex
	// pending holds the requests under the ids that the child sees. Those are random,
	// so that neither the data in a result nor a user's text in a log line can pass for one.
	pending map[int64]pendingRequest
}

type pendingRequest struct {
	*jsonrpc.Request
	ctx context.Context
}

func newStdioConn(t translator, stdin io.Writer, stdout io.Reader, stop, lost func()) *stdioConn {
	c := &stdioConn{
		translator: t, stop: sync.OnceFunc(stop), lost: lost,
		incoming: make(chan jsonrpc.Message), outgoing: make(chan []byte), pending: map[int64]pendingRequest{},
	}
	c.ended, c.end = context.WithCancel(context.Background())
	c.loops.Go(func() { c.readLoop(bufio.NewReaderSize(stdout, readBytes)) })
	c.loops.Go(func() { c.writeLoop(stdin) })
	return c
}

func (*stdioConn) SessionID() string { return "" }

func (c *stdioConn) Close() error {
	c.end()
	c.stop()
	c.loops.Wait()
	return nil
}

func (c *stdioConn) Read(context.Context) (jsonrpc.Message, error) {
	select {
	case msg := <-c.incoming:
		return msg, nil
	case <-c.ended.Done():
		return nil, errStopped
	}
}

func (c *stdioConn) Write(ctx context.Context, msg jsonrpc.Message) error {
	if req, ok := msg.(*jsonrpc.Request); ok {
		renumbered := c.renumber(ctx, req)
		if renumbered == nil {
			return nil
		}
		msg = renumbered
	}
	data, err := jsonrpc.EncodeMessage(msg)
	if err != nil {
		return err
	}
	select {
	case c.outgoing <- append(data, '\n'):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.ended.Done():
		return errStopped
	}
}

// renumber gives req with the id that the child sees. It gives nil for the cancellation of a request that has ended.
func (c *stdioConn) renumber(ctx context.Context, req *jsonrpc.Request) *jsonrpc.Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	out := *req
	switch {
	case req.IsCall():
		var id int64
		for id == 0 || c.pending[id].Request != nil {
			id = 1<<30 + rand.Int64N(1<<30) // Some servers hold an id in 32 bits.
		}
		c.pending[id] = pendingRequest{&jsonrpc.Request{ID: req.ID, Method: req.Method}, ctx}
		out.ID, _ = jsonrpc.MakeID(float64(id))
	case req.Method == "notifications/cancelled":
		cancelled := gjson.GetBytes(req.Params, "requestId").Int()
		for id, p := range c.pending {
			if p.ID.Raw() == cancelled {
				delete(c.pending, id)
				out.Params = upstream.Marshal(map[string]json.Number{"requestId": json.Number(strconv.FormatInt(id, 10))})
				return &out
			}
		}
		return nil
	}
	return &out
}

func (c *stdioConn) writeLoop(stdin io.Writer) {
	for {
		select {
		case data := <-c.outgoing:
			if _, err := stdin.Write(data); err != nil {
				c.lost()
				c.end()
			}
		case <-c.ended.Done():
			return
		}
	}
}

func (c *stdioConn) readLoop(stdout *bufio.Reader) {
	defer c.end()
	defer c.lost() // First, so that a call which follows a failed one finds a new child.
	for {
		line, cut, err := readLine(stdout)
		c.handle(line, cut)
		if err != nil {
			return
		}
	}
}

// readLine gives the next line, or all the lines of an indented object. Of one past messageBytes it keeps both ends.
func readLine(r *bufio.Reader) (_ string, cut bool, _ error) {
	var line strings.Builder
	for limit, atStart, indented := messageBytes, true, false; ; {
		chunk, err := r.ReadSlice('\n')
		if line.Len()+len(chunk) > limit {
			old := line.String()
			line.Reset()
			line.WriteString(old[:readBytes] + "\x00" + old[len(old)-readBytes:]) // No JSON can span the NUL.
			limit, cut = 16*readBytes, true
		}
		if atStart && line.Len() == 0 {
			indented = string(chunk) == "{\n" || string(chunk) == "{\r\n"
		} else if atStart && len(chunk) > 0 {
			indented = chunk[0] == ' ' || chunk[0] == '\t'
		}
		line.Grow(len(chunk)) // Grow doubles, and so leaves less garbage than Write.
		line.Write(chunk)
		atStart = err == nil
		if !errors.Is(err, bufio.ErrBufferFull) && (err != nil || !indented) {
			return line.String(), cut, err
		}
	}
}

var idField = regexp.MustCompile(`"id"\s*:\s*"?(\d+)`)

func (c *stdioConn) handle(line string, cut bool) {
	found, stray, problem := findMessages(line)
	for _, m := range found {
		c.dispatch(m)
	}
	if stray == "" {
		return
	}
	c.stray(stray)
	if !resemblesAnswer(stray) || !strings.Contains(ends(stray), `"jsonrpc"`) {
		return
	}
	if cut {
		problem = errTooLarge
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, match := range idField.FindAllStringSubmatch(ends(stray), -1) {
		id, _ := strconv.ParseInt(match[1], 10, 64)
		if p, ok := c.pending[id]; ok {
			time.AfterFunc(damageWait, func() { abort(p.ctx, problem) })
		}
	}
}

func (c *stdioConn) dispatch(m message) {
	id := m.id.Int()
	c.mu.Lock()
	p, ours := c.pending[id]
	if m.method == "" {
		delete(c.pending, id)
	}
	c.mu.Unlock()
	var msg jsonrpc.Message
	switch {
	case m.method != "" && !ours: // With our id, it is the child's log of our request.
		msg = c.request(m)
	case m.method == "" && ours:
		msg = c.response(p.Request, m)
	case m.failed() && m.id.Type == gjson.Null:
		c.stray(m.err.Raw)
	}
	if msg != nil {
		select {
		case c.incoming <- msg:
		case <-c.ended.Done():
		}
	}
}
