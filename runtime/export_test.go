package runtime_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/storetest"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// startBusyStory has an idle session "a", a "running" one with a queue, and a "waiting" one.
func startBusyStory(t *testing.T) story {
	s := startStory(t, emptyStore(t), 0)
	s.tell("r1", "say 2")
	s.Do(protocol.Frame{Type: protocol.Prompt, RunID: "r2", Text: "say 1", Replaces: "r1"})
	s.await("idle")
	require.Nil(t, s.Runtime.Edit(t.Context(), s.Key, protocol.SessionEdit{Title: new("Ünï <b>")}, false))
	s.named("running").Prompt("r1", "hang")
	s.named("running").Until(runtimetest.Is(protocol.MessageDelta))
	s.named("running").Prompt("r2", "say 1")
	s.named("waiting").Prompt("r1", "ask")
	s.named("waiting").await("waiting")
	return s
}

func TestAConversationGoesOnFromItsExport(t *testing.T) {
	t.Parallel()
	s := startBusyStory(t)
	moved := emptyStore(t)
	export := exportAll(t, s.store)
	require.Equal(t, runtime.Transfer{Sessions: 3, Events: int64(strings.Count(export, `"data":`))}, importAll(t, moved, export))
	require.Equal(t, export, exportAll(t, moved))

	there := startStory(t, moved, 0)
	require.Equal(t, s.replay(), there.replay())
	row, _ := s.Runtime.Session(t.Context(), s.Key)
	rowThere, _ := there.Runtime.Session(t.Context(), s.Key)
	require.Equal(t, row, rowThere)
	_, entries := s.stored(s.record().Log)
	_, entriesThere := there.stored(there.record().Log)
	require.Equal(t, entries, entriesThere)
	require.True(t, *there.Prompt("r1", "say 2").Duplicate)
	s.tell("r3", "recall")
	there.tell("r3", "recall")
	said := runtimetest.Text(there.Until(runtimetest.Ended("r3")))
	require.Regexp(t, `[0-9a-f]{32}"kept-r2"$`, said)
	require.Equal(t, runtimetest.Text(s.Until(runtimetest.Ended("r3"))), said)
}

func TestUnfinishedRunsEndInTheCopyAndOnlyThere(t *testing.T) {
	t.Parallel()
	s := startBusyStory(t)
	before := storetest.Dump(t, s.store)
	var out strings.Builder
	done, err := runtime.Export(t.Context(), s.store, &out, runtime.Key{})
	require.NoError(t, err)
	require.EqualValues(t, 3, done.Interrupted)
	require.Equal(t, before, storetest.Dump(t, s.store))

	moved := emptyStore(t)
	importAll(t, moved, out.String())
	there := startStory(t, moved, 0)
	for id, runs := range map[string]int{"running": 2, "waiting": 1} {
		copied := there.named(id).replay()
		require.True(t, strings.HasPrefix(copied, s.named(id).replay()))
		var log logcheck.Log
		require.NoError(t, log.Add(decodeLines(t, copied)...))
		require.NoError(t, log.Finished())
		require.Equal(t, runs, strings.Count(copied, `"code":"interrupted"`))
	}
	asked := s.named("waiting").Until(runtimetest.Is(protocol.ApprovalRequested))
	yes := protocol.Frame{Type: protocol.Approve, ApprovalID: asked[len(asked)-1].Data.ApprovalID, Approved: new(true)}
	require.Equal(t, protocol.Cancelled, there.named("waiting").Do(yes).Outcome)
	require.Equal(t, protocol.Approved, s.named("waiting").Do(yes).Outcome)
}

func TestExportTakesOneSessionOneSpaceOrAll(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), 0)
		for space, sessions := range map[string]int{"auth0|\x00é": 2, "b": 300, "b2": 1} {
			for i := range sessions {
				s.Key = runtime.Key{Space: space, ID: fmt.Sprint("s", i)}
				s.Prompt("r", "say 0")
			}
		}
		time.Sleep(time.Second)
		for only, want := range map[runtime.Key]int64{{}: 303, {Space: "b"}: 300, {Space: "auth0|\x00é"}: 2, {Space: "b", ID: "s1"}: 1} {
			var out strings.Builder
			_, err := runtime.Export(t.Context(), s.store, &out, only)
			require.NoError(t, err)
			require.Equal(t, want, importAll(t, emptyStore(t), out.String()).Sessions)
		}
		for _, only := range []runtime.Key{{Space: "a"}, {Space: "b2", ID: "s1"}} {
			_, err := runtime.Export(t.Context(), s.store, io.Discard, only)
			require.ErrorContains(t, err, "there is no session")
		}
	})
}

func TestAnExportForAUserHasNoPrivateDataAndCanStillBeImported(t *testing.T) {
	t.Parallel()
	s := startBusyStory(t)
	var out strings.Builder
	_, err := runtime.ExportForUser(t.Context(), s.store, &out, runtime.Key{Space: s.Key.Space})
	require.NoError(t, err)
	whole := exportAll(t, s.store)
	for _, secret := range []string{"kept-r2", `"asked"`, regexp.MustCompile(`"thread":"\w+"`).FindString(whole)} {
		require.Contains(t, whole, secret)
		require.NotContains(t, out.String(), secret)
	}
	moved := emptyStore(t)
	require.EqualValues(t, 3, importAll(t, moved, out.String()).Sessions)
	there := startStory(t, moved, 0)
	require.Equal(t, s.replay(), there.replay())
	require.True(t, *there.Prompt("r1", "say 2").Duplicate)
	back := emptyStore(t)
	require.EqualValues(t, 3, importAll(t, back, whole+out.String()).Present)
}

// damageTables flips a bit wherever a closed store's files hold those bytes.
func damageTables(t *testing.T, dir string, find []byte) {
	tables, _ := filepath.Glob(filepath.Join(dir, "*.sst"))
	for _, table := range tables {
		content, err := os.ReadFile(table)
		require.NoError(t, err)
		if at := bytes.Index(content, find); at >= 0 {
			content[at] ^= 1
			require.NoError(t, os.WriteFile(table, content, 0o600))
		}
	}
}

func TestADamagedPageOfRecordsCostsAnExportOnlyItsSessions(t *testing.T) {
	t.Parallel()
	const sessions = 600
	first := startStory(t, emptyStore(t), 0)
	first.tell("r1", "say 1")
	one, dir := exportAll(t, first.store), t.TempDir()
	var many strings.Builder
	titles, random := make([]string, sessions), rand.New(rand.NewPCG(1, 2))
	for i := range titles {
		titles[i] = fmt.Sprintf("%x%x%x%x", random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64())
		many.WriteString(strings.NewReplacer(`"a"`, fmt.Sprintf(`"s%03d"`, i), `"title":"say 1"`, `"title":"`+titles[i]+`"`).Replace(one))
	}
	store, err := embedded.Open(dir, embedded.Options{})
	require.NoError(t, err)
	importAll(t, store, many.String())
	require.NoError(t, store.Close())
	damageTables(t, dir, []byte(titles[sessions/2][20:40]))

	var out strings.Builder
	done, err := runtime.Export(t.Context(), storeAt(t, dir, embedded.Options{}), &out, runtime.Key{})
	require.NoError(t, err)
	require.EqualValues(t, sessions, done.Sessions+done.Failed)
	require.Positive(t, done.Failed)
	moved := emptyStore(t)
	require.Equal(t, done.Failed, importAll(t, moved, out.String()).Failed)
	require.Subset(t, sessionIDs(t, moved), []string{"s000", "s599"})
}

func TestADamagedLastBlockOfAnUnfinishedRunCostsAnExportOnlyItsSession(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	store, err := embedded.Open(dir, embedded.Options{})
	require.NoError(t, err)
	s := startStory(t, store, 0)
	for _, id := range []string{"a", "b", "c"} {
		s.named(id).tell("r1", "noise 60")
	}
	s = s.named("b")
	s.Prompt("r2", "hang")
	s.Until(func(e protocol.Event) bool { return strings.HasPrefix(e.Data.Text, "and then") })
	s.Runtime.Close()
	// As a commit of deltas does, this leaves the record behind its last block.
	noise := make([]byte, 60_000)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(noise)
	c := &runtime.Change{Key: s.Key}
	require.NoError(t, store.Update(t.Context(), []*runtime.Change{c}, func(runtime.Tx) error {
		c.Write, c.Blocks = runtime.WriteProgress, []runtime.Block{{First: c.Record.Next, Last: c.Record.Next, Data: noise}}
		c.Record.Next++
		return nil
	}))
	require.NoError(t, store.Close())
	damageTables(t, dir, noise[30_000:30_100])

	var out strings.Builder
	done, err := runtime.Export(t.Context(), storeAt(t, dir, embedded.Options{}), &out, runtime.Key{})
	require.NoError(t, err)
	require.Len(t, done.Failures, 1)
	require.ErrorIs(t, done.Failures[0], runtime.ErrDamaged)
	moved := emptyStore(t)
	require.EqualValues(t, 1, importAll(t, moved, out.String()).Failed)
	require.Equal(t, []string{"a", "c"}, sessionIDs(t, moved))
}

func TestImportNeverOverwritesASession(t *testing.T) {
	t.Parallel()
	s, other := startStory(t, emptyStore(t), 0), startStory(t, emptyStore(t), 0)
	s.tell("r1", "say 1")
	older := exportAll(t, s.store)
	s.tell("r2", "say 1")
	s.named("large").tell("r1", "noise 1700")
	export := exportAll(t, s.store)
	other.tell("x", "say 30")
	other.named("large").tell("x", "say 100")
	other.Runtime.Close()
	before := storetest.Dump(t, other.store)
	require.EqualValues(t, 2, importAll(t, other.store, export).Failed)
	require.Equal(t, before, storetest.Dump(t, other.store))

	store := emptyStore(t)
	done := importAll(t, store, older+older+export+export)
	require.Equal(t, []int64{2, 2, 2}, []int64{done.Sessions, done.Present, done.Failed}, "a longer copy of a session is not passed over in silence")
	require.Equal(t, eventsIn(older, "a"), eventsIn(exportAll(t, store), "a"))
}

func TestAnExportThatPassedThroughAnEditorImportsTheSame(t *testing.T) {
	t.Parallel()
	export := exportAll(t, startBusyStory(t).store)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(export)
	require.NoError(t, err)
	var sorted strings.Builder
	for line := range strings.Lines(export) {
		var fields map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(line), &fields))
		spaced, _ := json.MarshalIndent(fields, "", " ") // which also escapes < and >
		sorted.WriteString(strings.ReplaceAll(string(spaced), "\n", "") + "\n")
	}
	for name, variant := range map[string]string{
		"a byte-order mark": "\uFEFF" + export,
		"CRLF":              strings.ReplaceAll(export, "\n", "\r\n"),
		"blank lines":       "\n" + strings.ReplaceAll(export, "\n", "\n \t\n"),
		"no final newline":  strings.TrimSpace(export),
		"UTF-16":            utf16,
		"sorted and spaced": sorted.String(),
	} {
		store := emptyStore(t)
		importAll(t, store, variant)
		want := export
		if name == "sorted and spaced" {
			want = strings.ReplaceAll(export, `\ufffd`, "\uFFFD")
		}
		require.Equal(t, want, exportAll(t, store), name)
	}
}

func TestABrokenExportIsRefusedWithItsLineAndLeavesNoHalfSession(t *testing.T) {
	t.Parallel()
	export := exportAll(t, startBusyStory(t).store)
	lines := slices.Collect(strings.Lines(export))
	store := emptyStore(t)
	refuse := func(broken string, line int, why string) {
		t.Helper()
		_, err := runtime.Import(t.Context(), store, strings.NewReader(broken))
		require.Error(t, err, broken)
		require.Regexp(t, fmt.Sprintf(`^line %d: .*%s`, line, why), err.Error())
		left := exportAll(t, store)
		all, _ := store.All(t.Context(), runtime.Key{}, 10)
		for _, l := range all {
			require.Equal(t, eventsIn(export, l.Key.ID), eventsIn(left, l.Key.ID))
			c := &runtime.Change{Key: l.Key}
			require.NoError(t, store.Update(t.Context(), []*runtime.Change{c}, func(runtime.Tx) error {
				c.Write, c.Record = runtime.WriteAll, runtime.Record{}
				return nil
			}))
		}
	}
	lineOf := func(text string) int { return strings.Count(export[:strings.Index(export, text)], "\n") + 1 }
	refuse("", 1, "empty")
	for i := 1; i < len(lines); i++ {
		before := strings.Join(lines[:i], "")
		refuse(before, i, "cut short")
		refuse(before+lines[i][:len(lines[i])/2], i+1, "cut short")
		switch hole := before + strings.Join(lines[i+1:], ""); {
		case strings.Contains(lines[i], `"holdfast":"entry"`):
			refuse(hole, i+slices.IndexFunc(lines[i:], func(l string) bool { return strings.Contains(l, "session.end") }), "missing")
		case i < len(lines)-1:
			refuse(hole, i+1, "(hole|missing|expected)")
		}
	}
	second := lineOf(`"sessionId":"running"`) - 1
	refuse(lines[0]+strings.Join(lines[second:], ""), len(lines)-second+1, "missing")
	refuse(export+"more", len(lines)+1, "after the end")
	for _, edit := range [][3]string{
		{`"format":2`, `"format":3,"new":1`, "format 3.*upgrade"},
		{`{"holdfast":"export"`, "\x1f\x8b\x08", "unpack it"},
		{`"space":"test"`, `"space":""`, "no space"},
		{`"sessionId":"a"`, `"sessionId":"a/b"`, "sessionId must be"},
		{`Ünï`, "\xdcn\xef", "UTF-8"},
		{`"seq":1,"time":1`, `"seq":1,"time":`, "time"},
		{`"seq":3,`, `"from":3,"seq":3,`, "range"},
		{`"text":"r1-0 "`, `"text":"r1-0 ","name":"x"`, "only messageId"},
		{`"text":"r1-0 "`, `"text":"r1-0 ","colour":"x"`, "colour"},
		{`"text":"r1-0 "`, `"text":7`, "text"},
		{`"replaces":0`, `"replaces":99`, "earlier seq"},
		{`"name":"run/r1"`, `"name":"prompt/r1"`, "not the name of an entry"},
		{`"started":0`, `"started":5`, "does not agree"},
	} {
		refuse(strings.Replace(export, edit[0], edit[1], 1), lineOf(edit[0]), edit[2])
	}
	refuse(strings.Replace(export, `"run.failed","data":{"runId":"r2"`, `"custom","data":{"runId":"r2"`, 1), lineOf(`"sessionId":"waiting"`)-1, "no ending")
}

func TestALargeSessionThatIsCutShortLeavesNothing(t *testing.T) {
	t.Parallel()
	s := startStory(t, emptyStore(t), 0)
	s.tell("r1", "noise 1700")
	export, store := exportAll(t, s.store), emptyStore(t)
	_, err := runtime.Import(t.Context(), store, strings.NewReader(export[:len(export)-1000]))
	require.ErrorContains(t, err, "cut short")
	require.Empty(t, sessionIDs(t, store))
}

// On a clock that stands still, the original's next events get the very time at which the copy is made.
func TestAReaderOfTheOriginalIsResetAtTheEndingsOfACopy(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), 0)
		for _, pause := range []time.Duration{0, 998 * time.Millisecond, time.Millisecond, time.Millisecond} {
			time.Sleep(pause)
			s = s.named(fmt.Sprint("at", time.Now().UnixMilli()))
			s.Prompt("r1", "hang")
			shared := len(s.Until(runtimetest.Is(protocol.MessageDelta)))
			copied := emptyStore(t)
			importAll(t, copied, exportAll(t, s.store))
			s.Do(protocol.Frame{Type: protocol.Cancel})

			restored := startStory(t, copied, 0).named(s.Key.ID)
			for i, e := range decodeLines(t, s.replay()) {
				resets := restored.resume(protocol.Frame{After: &e.Seq, AfterTime: &e.Time}).finish().resets
				require.Equal(t, i >= shared, len(resets) == 1, "%s, seq %d", s.Key.ID, i)
			}
		}
	})
}

func TestImportNamesASessionThatHasGoneAnotherWay(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s, moved := startStory(t, emptyStore(t), 0), emptyStore(t)
		s.tell("r1", "say 1")
		s.named("large").tell("r1", "noise 1700")
		s.named("running").Prompt("r1", "hang")
		s.named("running").Until(runtimetest.Is(protocol.MessageDelta))
		first := exportAll(t, s.store)
		importAll(t, moved, first)
		s.named("running").Do(protocol.Frame{Type: protocol.Cancel})
		there := startStory(t, moved, 0)
		for _, id := range []string{"a", "large", "running"} {
			time.Sleep(2 * time.Second)
			s.named(id).tell("here", "say 1")
			time.Sleep(2 * time.Second)
			there.named(id).tell("there", "say 20")
		}
		s.Runtime.Close()
		there.Runtime.Close()

		require.Equal(t, runtime.Transfer{Present: 3}, importAll(t, moved, first))
		require.Equal(t, runtime.Transfer{Present: 3}, importAll(t, s.store, first), "the original differs only in the copy's endings")
		done := importAll(t, moved, exportAll(t, s.store))
		require.Equal(t, []int64{0, 3}, []int64{done.Present, done.Failed})
	})
}
