package e2e

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
)

// accessElsewhere names what has no row in accessOps, each with the test that tries its tokens.
var accessElsewhere = map[string]func(*testing.T){
	"GET /api/hello":  TestWhatNamesNoSessionStillRefusesABadToken,
	"POST /api/claim": TestWhatNamesNoSessionStillRefusesABadToken,
	"auth":            TestEachFrameAndRouteGivesEachTokenWhatItAllowsAndNoMore,
	"leave":           TestWhatNamesNoSessionStillRefusesABadToken,
	"ping":            TestWhatNamesNoSessionStillRefusesABadToken,
}

// frameTypes gives each type that the decoder or the schema names.
func frameTypes(t *testing.T) []string {
	_, refusal := protocol.DecodeFrame([]byte(`{"type":"none"}`), protocol.DefaultLimits())
	types := regexp.MustCompile(`, | or `).Split(strings.TrimPrefix(refusal.Message, "type must be "), -1)
	var schema struct {
		Defs struct {
			ClientFrame struct{ OneOf []map[string]string }
		} `json:"$defs"`
	}
	readJSON(t, "docs/protocol.schema.json", &schema)
	for _, ref := range schema.Defs.ClientFrame.OneOf {
		types = append(types, strings.TrimPrefix(ref["$ref"], "#/$defs/"))
	}
	return types
}

func TestTheAccessTestHasARowForEachRouteAndFrame(t *testing.T) {
	t.Parallel()
	var tried []string
	for _, op := range accessOps() {
		var frame struct{ Type string }
		if json.Unmarshal([]byte(op.frame), &frame) == nil {
			tried = append(tried, frame.Type)
		} else {
			path, _, _ := strings.Cut(op.url(), "?")
			tried = append(tried, op.method+" "+path)
		}
	}
	routes := gateway.Routes()
	require.Contains(t, routes, "POST /api/sessions/{id}/cancel")
	var missing []string
	for _, name := range append(routes, frameTypes(t)...) {
		form := regexp.MustCompile("^" + regexp.MustCompile(`\{[^}]*\}`).ReplaceAllString(name, "[^/]+") + "$")
		if accessElsewhere[name] == nil && !slices.ContainsFunc(tried, form.MatchString) {
			missing = append(missing, name)
		}
	}
	require.Empty(t, missing, "add a row for each to accessOps")
}
