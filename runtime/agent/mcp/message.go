package mcp

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
)

const (
	// messageBytes lets a result far past the runtime's limit arrive, to be cut.
	messageBytes = 128 << 20
	// messageDepth is the deepest JSON that the SDK and the runtime take.
	messageDepth = 1000
	// excerptBytes of a server's stray text go to the log.
	excerptBytes = 400
	// searchPasses bounds how often the search for messages reads the same text.
	searchPasses = 16
)

// message is one JSON-RPC message. Its fields point into the text that it was found in.
type message struct {
	id, result, err gjson.Result
	method          string
}

// findMessages gives the JSON-RPC messages in text, whatever surrounds them, and the first
// stray text beside them. problem says why an answer that is not among them could not be read.
func findMessages(text string) (found []message, stray string, problem *failure) {
	problem = errUnreadable
	rest, budget := 0, searchPasses*max(len(text), readBytes)
	noteStray := func(between string) {
		if stray == "" {
			stray = strings.Trim(between, " \t\r\n[,]") // Without the punctuation of a batch.
		}
	}
	for at := 0; budget > 0; at++ {
		next := strings.IndexByte(text[at:], '{')
		if next < 0 {
			break
		}
		at += next
		if !strings.HasPrefix(strings.TrimLeft(text[at+1:], " \t\r\n"), `"`) {
			continue
		}
		length, depth := measure(text[at:])
		budget -= length
		object := text[at : at+length]
		if depth > messageDepth {
			problem = errTooDeep
		} else if gjson.Valid(object) {
			if m, ok := parseMessage(object); ok {
				noteStray(text[rest:at])
				found, rest = append(found, m), at+length
			}
			at += length - 1
		}
	}
	noteStray(text[rest:])
	return found, stray, problem
}

// measure gives the length and the depth of the JSON object or array that text starts with.
// It stops once that is too deep.
func measure(text string) (length, deepest int) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{' || c == '[':
			depth++
			deepest = max(deepest, depth)
			if depth > messageDepth {
				return i + 1, deepest
			}
		case c == '}' || c == ']':
			depth--
			if depth == 0 {
				return i + 1, deepest
			}
		}
	}
	return len(text), deepest
}

func parseMessage(object string) (m message, ok bool) {
	for key, value := range gjson.Parse(object).ForEach {
		switch key.Str {
		case "jsonrpc":
			ok = true
		case "id":
			m.id = value
		case "method":
			m.method = value.Str
		case "result":
			m.result = value
		case "error":
			m.err = value
		}
	}
	return m, ok && (m.method != "" || m.result.Exists() || m.failed())
}

func (m message) failed() bool { return m.err.Type != gjson.Null }

var methodField = regexp.MustCompile(`"method"\s*:`)

// resemblesAnswer says whether text that cannot be read was probably meant as a JSON-RPC response.
func resemblesAnswer(text string) bool {
	head, _, isResult := strings.Cut(ends(text), `"result"`)
	return !methodField.MatchString(head) && (isResult || strings.Contains(head, `"jsonrpc"`))
}

// ends gives the start and the end of text, which is where a message has its id.
func ends(text string) string {
	const each = 4 << 10
	if len(text) <= 2*each {
		return text
	}
	return text[:each] + "\x00" + text[len(text)-each:]
}

// excerpt gives the start of text, in whole words: half of a secret could not be recognised.
func excerpt(text string) string {
	if len(text) <= excerptBytes {
		return strings.Clone(text)
	}
	return text[:strings.LastIndexAny(text[:excerptBytes], " \t\n\",")+1] + "…"
}

// translator turns a server's messages into ones that cannot harm the SDK's session. Both transports use it.
type translator struct {
	// outputBytes is the length past which a tool's output is of no use.
	outputBytes int
	// toolsChanged and stray must not block.
	toolsChanged func()
	stray        func(text string)
}

// request handles a server's notification or request, and gives what the SDK should answer, or nil.
func (t translator) request(m message) jsonrpc.Message {
	if m.method == "notifications/tools/list_changed" {
		t.toolsChanged()
	}
	var value any = json.Number(m.id.Raw)
	if m.id.Type != gjson.Number {
		value = m.id.Value()
	}
	id, err := jsonrpc.MakeID(value)
	if err != nil || !id.IsValid() {
		return nil
	}
	// Each request but a ping is refused, so none needs its parameters.
	return &jsonrpc.Request{ID: id, Method: m.method, Params: json.RawMessage("{}")}
}

// response gives m as the answer to req.
func (t translator) response(req *jsonrpc.Request, m message) *jsonrpc.Response {
	isCall := req.Method == "tools/call"
	switch {
	case m.failed():
		refusal := &jsonrpc.Error{Code: m.err.Get("code").Int(), Message: m.err.Get("message").Str}
		if refusal.Message == "" {
			refusal.Message = m.err.String()
		}
		refusal.Message = strings.Clone(refusal.Message[:min(len(refusal.Message), t.outputBytes)])
		if !isCall {
			refusal.Data = json.RawMessage(m.err.Get("data").Raw)
		} else if !refusedUnrun(refusal) {
			refusal.Code = jsonrpc.CodeInternalError // The SDK takes some of a server's own codes for a closed connection.
		}
		return &jsonrpc.Response{ID: req.ID, Error: refusal}
	case isCall && m.result.IsObject() && m.result.Get("resultType").Str != "input_required":
		return &jsonrpc.Response{ID: req.ID, Result: flatten(m.result, t.outputBytes)}
	}
	return &jsonrpc.Response{ID: req.ID, Result: json.RawMessage(m.result.Raw)}
}

// refusedUnrun says whether an error means that the server did not begin the call.
func refusedUnrun(refusal *jsonrpc.Error) bool {
	return refusal.Code == jsonrpc.CodeInvalidParams || refusal.Code == jsonrpc.CodeMethodNotFound || refusal.Code == sdk.CodeHeaderMismatch
}
