package history_test

import (
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
)

func TestLoadReadsLittleMoreThanFits(t *testing.T) {
	prompt := runtime.Message{FromUser: true, Text: strings.Repeat("x", 384)} // 100 tokens with its framing
	for name, c := range map[string]struct {
		messages   []runtime.Message
		kept, read int
	}{
		"answered":   {[]runtime.Message{prompt, {Text: prompt.Text}}, 5, 6},
		"unanswered": {[]runtime.Message{prompt}, 10, 14},
	} {
		read := 0
		runs, err := history.Load(func(yield func(runtime.Exchange, error) bool) {
			for read++; read < 1000 && yield(runtime.Exchange{Messages: c.messages}, nil); read++ {
			}
		}, 1000)
		if err != nil || len(runs) != c.kept || read != c.read {
			t.Errorf("%s: kept %d and read %d, want %d and %d (%v)", name, len(runs), read, c.kept, c.read, err)
		}
	}
}
