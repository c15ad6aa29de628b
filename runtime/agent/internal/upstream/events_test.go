package upstream

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestEachLineEndingOfTheStandardEndsAnEventWithoutAFurtherRead(t *testing.T) {
	for _, ending := range []string{"\n", "\r\n", "\r"} {
		stream := strings.ReplaceAll("\uFEFFevent: a\ndata:1\ndata:2\n\n: note\n\ndata: 3\n\n", "\n", ending)
		for _, body := range []io.Reader{strings.NewReader(stream), iotest.OneByteReader(strings.NewReader(stream))} {
			events := newEvents(io.MultiReader(body, iotest.ErrReader(io.ErrNoProgress)))
			for _, want := range []string{"a=1\n2", "=3"} {
				require.True(t, events.next(), "%q", ending)
				require.Equal(t, want, string(events.name)+"="+events.text(), "%q", ending)
				require.NoError(t, events.lines.Err(), "it read on")
			}
			require.False(t, events.next())
		}
	}
}
