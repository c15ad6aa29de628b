package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
)

var errUnnamed = errors.New("the schema does not name these fields")

func readJSON(t *testing.T, path string, into any) {
	require.NoError(t, json.Unmarshal([]byte(readText(t, path)), into))
}

// schemaAt gives a function that validates JSON against a place in a file of docs/. The schema lets
// the protocol grow, but this function also refuses a field that it does not name.
func schemaAt(t *testing.T, place string) func(string) error {
	schema := shapeAt(t, place)
	return func(data string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(data))
		if err != nil {
			return err
		}
		if unnamed := schema.unnamed(value); unnamed != nil {
			return fmt.Errorf("%w: %v", errUnnamed, unnamed)
		}
		return schema[0].Validate(value)
	}
}

// Some vectors have unknown fields on purpose.
func TestTheSchemaAgreesWithTheVectors(t *testing.T) {
	t.Parallel()
	for file, def := range map[string]string{"frames": "clientFrame", "events": "event"} {
		validate := schemaAt(t, "protocol.schema.json#/$defs/"+def)
		var vectors []struct {
			Name         string
			Frame, Event json.RawMessage
			Error        *protocol.Error
			Invalid      bool
		}
		readJSON(t, "protocol/vectors/"+file+".json", &vectors)
		for _, v := range vectors {
			if data := string(v.Frame) + string(v.Event); data != "" {
				err := validate(data)
				require.Equal(t, v.Invalid || v.Error != nil && v.Error.Code == protocol.BadFrame, err != nil && !errors.Is(err, errUnnamed), "%s: %v", v.Name, err)
			}
		}
	}
}

func TestTheServersFramesSatisfyTheSchema(t *testing.T) {
	t.Parallel()
	validate := schemaAt(t, "protocol.schema.json#/$defs/serverFrame")
	socket := testkit.Serve(t, nil).Dial()
	for _, frame := range []any{
		resumeOf("a", 5), `{"type":"ping","id":"1"}`, `{"type":"auth","token":"x"}`, `{"nonsense":1}`,
		promptOf("a", "r1", "/plan"), promptOf("a", "r2", "/fail"), promptOf("a", "r3", "/approve"),
		`{"type":"history","sessionId":"a","before":3}`, `{"type":"leave","sessionId":"b"}`,
	} {
		socket.Send(frame)
	}
	types := map[string]bool{}
	for len(rtest.All(socket.Events, protocol.RunCancelled)) == 0 {
		frame := socket.Next()
		require.NoError(t, validate(frame.Raw), frame.Raw)
		if types[frame.Type] = true; strings.Contains(frame.Raw, protocol.ApprovalRequested) {
			socket.Send(`{"type":"cancel","sessionId":"a"}`)
		}
	}
	require.Len(t, types, 5)
}

func TestEachRouteOfTheOpenAPIFileAnswersAsItSays(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	socket.Do(`{"type":"prompt","sessionId":"a","runId":"r0","text":"/browser","tools":[{"name":"locate"}]}`)
	callID := rtest.All(socket.Until(rtest.Is(protocol.ToolCall)), protocol.ToolCall)[0].CallID
	socket.Do(`{"type":"cancel","sessionId":"a"}`)
	socket.Do(promptOf("a", "r1", "/approve"))
	approval := rtest.All(socket.Until(rtest.Is(protocol.ApprovalRequested)), protocol.ApprovalRequested)[0].ApprovalID
	var spec struct {
		Paths map[string]map[string]json.RawMessage
	}
	readJSON(t, "docs/openapi.json", &spec)
	untried := map[string]bool{}
	for path, methods := range spec.Paths {
		for method := range methods {
			untried[method+" "+path] = true
		}
		delete(untried, "parameters "+path)
	}
	for _, route := range gateway.Routes() {
		method, path, _ := strings.Cut(route, " ")
		require.True(t, untried[strings.ToLower(method)+" "+path], "openapi.json lacks %s", route)
	}

	const session = "/api/sessions/{id}"
	for _, c := range []struct{ method, path, query, body string }{
		{"get", "/api/hello", "", ""},
		{"post", session + "/approve", "", fmt.Sprintf(`{"approvalId":%q,"approved":false,"reason":"no"}`, approval)},
		{"post", session + "/prompt", "", `{"text":"hi","runId":"r2","ifBusy":"queue","context":{}}`},
		{"post", session + "/cancel", "", `{"runId":"r2"}`},
		{"post", session + "/claim", "", `{"callId":"` + callID + `","claimId":"tab"}`},
		{"post", session + "/result", "", `{"callId":"` + callID + `","claimId":"tab","output":[1]}`},
		{"post", session + "/fork", "", `{"sessionId":"copy","runId":"r0"}`},
		{"post", session + "/messages", "", `{"runId":"in","ifBusy":"interrupt","messages":[{"role":"assistant","text":"hi","by":"sam","metadata":{}}]}`},
		{"get", session + "/messages", "?before=99&limit=10", ""},
		{"get", session + "/history", "?before=99&limit=1&compact=true", ""},
		{"get", "/api/sessions", "?limit=1", ""},
		{"patch", session, "", `{"title":"Named"}`},
		{"put", session, "", `{"metadata":{"pinned":"yes","gone":null}}`},
		{"get", "/api/admin/sessions", "?metadata.pinned=yes", ""},
		{"get", session, "", ""},
		{"delete", session, "", ""},
		{"delete", "/api/admin/space", "?space=local", ""},
		{"get", "/healthz", "", ""},
		{"get", "/readyz", "", ""},
	} {
		operation := "openapi.json#/paths/" + strings.ReplaceAll(c.path, "/", "~1") + "/" + c.method
		if c.body != "" {
			require.NoError(t, schemaAt(t, operation+"/requestBody/content/application~1json/schema")(c.body))
		}
		status, body := server.Do(strings.ToUpper(c.method), strings.Replace(c.path, "{id}", "a", 1)+c.query, c.body)
		require.Contains(t, string(spec.Paths[c.path][c.method]), fmt.Sprintf(`"%d"`, status), body)
		if strings.HasPrefix(c.path, "/api") && c.method != "delete" {
			require.NoError(t, schemaAt(t, fmt.Sprintf("%s/responses/%d/content/application~1json/schema", operation, status))(body))
		}
		delete(untried, c.method+" "+c.path)
	}
	for _, method := range []string{"put", "get"} { // their bodies are a file's bytes
		const file = session + "/files/{fileId}"
		status, body := server.Do(strings.ToUpper(method), "/api/sessions/b/files/f", "abc", "Content-Type", "text/plain")
		require.Contains(t, string(spec.Paths[file][method]), fmt.Sprintf(`"%d"`, status), body)
		if method == "put" {
			require.NoError(t, schemaAt(t, "protocol.schema.json#/$defs/file")(body))
		}
		delete(untried, method+" "+file)
	}
	first, _ := server.Stream("/api/sessions/a/events?after=-1&afterTime=0&window=1&compact=true").Next()
	require.NoError(t, schemaAt(t, "protocol.schema.json#/$defs/ack")(first.Data))
	first, _ = server.Stream("/api/watch").Next()
	require.NoError(t, schemaAt(t, "protocol.schema.json#/$defs/ack")(first.Data))
	delete(untried, "get /api/watch")
	// TestAClaimOverHTTP has the other.
	require.Equal(t, map[string]bool{"get " + session + "/events": true, "post /api/claim": true}, untried)
	_, refusal := server.Do("GET", "/api/sessions/a", "")
	require.NoError(t, schemaAt(t, "openapi.json#/components/responses/error/content/application~1json/schema")(refusal))
}
