package runtime_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

const pieceBytes = 256 << 10

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func putFile(s runtimetest.Session, id string, size int, body io.Reader) protocol.Code {
	file := protocol.File{FileID: id, MediaType: "image/png", Name: id + ".png", Bytes: int64(size)}
	if _, err := s.Runtime.PutFile(s.T.Context(), s.Key, file, body); err != nil {
		return err.Code
	}
	return ""
}

func upload(s runtimetest.Session, id string, data []byte) {
	s.T.Helper()
	require.Empty(s.T, putFile(s, id, len(data), bytes.NewReader(data)))
}

// download gives nil for a file that is not there.
func download(s runtimetest.Session, id string) []byte {
	s.T.Helper()
	_, pieces, err := s.Runtime.OpenFile(s.T.Context(), s.Key, id)
	if err != nil {
		require.Equal(s.T, protocol.NotFound, err.Code)
		return nil
	}
	data := []byte{}
	for piece, err := range pieces {
		require.Nil(s.T, err)
		data = append(data, piece...)
	}
	return data
}

func promptNaming(runID string, fileIDs ...string) protocol.Frame {
	frame := protocol.Frame{Type: protocol.Prompt, RunID: runID, Text: "say 1"}
	for _, id := range fileIDs {
		frame.Files = append(frame.Files, protocol.File{FileID: id})
	}
	return frame
}

func (s story) attach(runID string, fileIDs ...string) {
	s.Do(promptNaming(runID, fileIDs...))
	s.Until(runtimetest.Ended(runID))
}

func (s story) pieces(log runtime.LogID) int {
	entries, err := s.store.Entries(s.t.Context(), runtime.EntryRange{Log: log, From: "~", To: "\x7f", Limit: math.MaxInt32})
	require.NoError(s.t, err)
	return len(entries)
}

func onEachStore(t *testing.T, test func(*testing.T, runtime.Store)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { test(t, emptyStore(t)) })
	t.Run("postgres", func(t *testing.T) { test(t, storeOn(t, pgtest.URL(t))) })
}

func TestAFileComesBackAsItWasAndGoesWithItsSession(t *testing.T) {
	onEachStore(t, func(t *testing.T, store runtime.Store) {
		s := startStory(t, store, 0)
		sizes := map[string]int{"empty": 0, "byte": 1, "piece": pieceBytes, "more": 2*pieceBytes + 1}
		for id, size := range sizes {
			upload(s.Session, id, noise(size))
			upload(s.Session, id, noise(size))
			require.Equal(t, protocol.Conflict, putFile(s.Session, id, -1, bytes.NewReader(noise(size+1))))
		}
		page, _ := s.Runtime.List(t.Context(), runtime.ListQuery{Space: s.Key.Space})
		require.Empty(t, page.Sessions, "a session is listed from its first prompt on")
		refused(t, s.Session, promptNaming("r0", "byte", "missing"), protocol.NotFound)
		refused(t, s.named("b").Session, promptNaming("r0", "byte"), protocol.NotFound)
		s.attach("r1", "more", "byte")
		refused(t, s.Session, promptNaming("r1", "more"), protocol.Conflict)
		require.True(t, *s.Do(promptNaming("r1", "more", "byte")).Duplicate)

		moved := emptyStore(t)
		importAll(t, moved, exportAll(t, store))
		imported := startStory(t, moved, 0)
		for id, size := range sizes {
			require.Equal(t, noise(size), download(s.Session, id))
			require.Equal(t, noise(size), download(imported.Session, id))
		}
		log := s.record().Log
		require.Equal(t, 5, s.pieces(log))
		require.Nil(t, s.Runtime.Delete(t.Context(), s.Key))
		require.Zero(t, s.pieces(log))
		require.Nil(t, download(s.Session, "more"))
	})
}

func TestAHalfUploadLeavesNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, store runtime.Store) {
		s := startStory(t, store, 0)
		cut := func() io.Reader {
			return io.MultiReader(bytes.NewReader(noise(2*pieceBytes)), iotest.ErrReader(io.ErrUnexpectedEOF))
		}
		require.Equal(t, protocol.BadFrame, putFile(s.Session, "f", -1, cut()))
		require.Equal(t, protocol.BadFrame, putFile(s.Session, "f", 10, strings.NewReader("short")))
		require.Empty(t, sessionIDs(t, store))
		s.attach("r1")
		require.Equal(t, protocol.BadFrame, putFile(s.Session, "f", 3*pieceBytes, cut()))
		require.Zero(t, s.pieces(s.record().Log))
		upload(s.Session, "f", noise(7))
	})
}

func TestLimitsRefuseAFileBeforeItIsReadAndHoldForUploadsAtOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, store runtime.Store) {
		rt := runtimetest.Start(t, runtime.Config{Store: store, Agent: make(puppet), Limits: protocol.Limits{FileBytes: 100}, MaxSpaceFileBytes: 350})
		unread := iotest.ErrReader(errors.New("it was read"))
		a := runtimetest.Open(t, rt, "a")
		require.Equal(t, protocol.TooLarge, putFile(a, "f", 101, unread))
		require.Equal(t, protocol.TooLarge, putFile(a, "f", -1, bytes.NewReader(noise(101))))
		var stored atomic.Int64
		var uploads sync.WaitGroup
		for _, id := range strings.Fields("b c d e f g") {
			uploads.Go(func() {
				if putFile(runtimetest.Open(t, rt, id), "f", 100, bytes.NewReader(noise(100))) == "" {
					stored.Add(1)
				}
			})
		}
		uploads.Wait()
		require.EqualValues(t, 3, stored.Load())
		require.Equal(t, protocol.TooLarge, putFile(a, "f", 51, unread))
		require.Equal(t, protocol.TooLarge, putFile(a, "f", -1, bytes.NewReader(noise(51))))
		upload(runtimetest.Session{T: t, Runtime: rt, Key: runtime.Key{Space: "other", ID: "a"}}, "f", noise(100))
		require.Nil(t, rt.DeleteSpace(t.Context(), a.Key.Space))
		upload(a, "f", noise(100))
	})
}

func TestAFileThatNoPromptNamesGoesAfterADayAndAStalledUploadSooner(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		store := emptyStore(t)
		s := startStory(t, store, 0)
		upload(s.named("unused").Session, "f", noise(9))
		upload(s.Session, "named", noise(9))
		upload(s.Session, "unnamed", noise(9))
		s.attach("r1", "named")
		body, feed := io.Pipe()
		ended := make(chan protocol.Code)
		go func(s runtimetest.Session) { ended <- putFile(s, "stalled", -1, body) }(s.Session)
		_, _ = feed.Write(noise(pieceBytes + 1))
		require.Equal(t, 3, s.pieces(s.record().Log))
		// Each second that a runtime lives costs CPU, so none does while time passes.
		after := func(pause time.Duration) {
			s.Runtime.Close()
			time.Sleep(pause)
			s = startStory(t, store, 0)
			time.Sleep(5 * time.Second)
		}
		after(11 * time.Minute)
		require.NoError(t, feed.Close())
		require.Equal(t, protocol.Unavailable, <-ended)
		require.Equal(t, 2, s.pieces(s.record().Log))
		after(23 * time.Hour)
		require.NotNil(t, download(s.Session, "unnamed"))
		after(time.Hour)
		require.Nil(t, download(s.Session, "unnamed"))
		require.Equal(t, noise(9), download(s.Session, "named"))
		require.Equal(t, 1, s.pieces(s.record().Log))
		require.Equal(t, []string{"a"}, sessionIDs(t, store))
	})
}

func TestAFileLastsWhileAKeptEventNamesItAlsoAfterAnImport(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), 0)
		upload(s.Session, "once", noise(pieceBytes+1))
		upload(s.Session, "twice", noise(9))
		s.attach("r1", "once", "twice")
		time.Sleep(40 * time.Second)
		s.attach("r2", "twice")
		upload(s.Session, "later", noise(8))
		moved := emptyStore(t)
		importAll(t, moved, exportAll(t, s.store))
		s = startStory(t, moved, time.Minute)
		require.Equal(t, noise(pieceBytes+1), download(s.Session, "once"))
		time.Sleep(30 * time.Second)
		require.Nil(t, download(s.Session, "once"))
		require.Equal(t, noise(9), download(s.Session, "twice"))
		require.Equal(t, noise(8), download(s.Session, "later"))
		require.Equal(t, 2, s.pieces(s.record().Log))
		require.Contains(t, string(s.record().State), `"fileBytes":17,`)
	})
}

func TestRetentionKeepsASessionWhoseUploadWaitsForItsPrompt(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		store := emptyStore(t)
		s := startStory(t, store, time.Minute)
		s.tell("r1", "say 1")
		last := s.tell("r2", "say 1")
		time.Sleep(55 * time.Second)
		for _, id := range []string{"a", "new", "unused"} {
			upload(s.named(id).Session, "f", noise(9))
		}
		time.Sleep(70 * time.Second)
		require.Equal(t, noise(9), download(s.Session, "f"))
		require.Equal(t, last, s.blocks()[0].First, "it keeps only its last run")
		s.attach("r3", "f")
		s.named("new").attach("r1", "f")
		s.Runtime.Close()
		time.Sleep(24 * time.Hour)
		startStory(t, store, time.Minute)
		time.Sleep(10 * time.Second)
		require.Empty(t, sessionIDs(t, store))
	})
}

func TestASessionThatIsOnlyHalfAnUploadIsNotExported(t *testing.T) {
	t.Parallel()
	s := startStory(t, emptyStore(t), 0)
	upload(s.named("whole").Session, "f", noise(9))
	body, feed := io.Pipe()
	ended := make(chan protocol.Code)
	go func() { ended <- putFile(s.Session, "f", -1, body) }()
	_, _ = feed.Write(noise(1))
	moved := emptyStore(t)
	importAll(t, moved, exportAll(t, s.store))
	require.NoError(t, feed.Close())
	require.Empty(t, <-ended)
	require.Equal(t, []string{"whole"}, sessionIDs(t, moved), "nothing would list the other, or remove it")
}

func TestAnExportWhoseFileIsNotWholeIsRefused(t *testing.T) {
	t.Parallel()
	s := startStory(t, emptyStore(t), 0)
	upload(s.Session, "f", []byte("abc"))
	s.attach("r1", "f")
	export := exportAll(t, s.store)
	const piece = `{"holdfast":"piece","data":"YWJj"}` + "\n"
	for changed, want := range map[string]string{"": "lacks a piece", piece + piece: "does not fit", strings.Replace(piece, "Jj", "Jk", 1): "was changed"} {
		store := emptyStore(t)
		_, err := runtime.Import(t.Context(), store, strings.NewReader(strings.Replace(export, piece, changed, 1)))
		require.ErrorContains(t, err, want)
		require.Empty(t, sessionIDs(t, store))
	}
}

func TestAgentsAndToolsReadFilesAndPutThemOut(t *testing.T) {
	crop := runtime.Tool{Name: "crop", Run: func(ctx context.Context, call runtime.Invocation) (any, error) {
		data, err := call.ReadFile(ctx, call.Files[0].FileID)
		files := []runtime.Attachment{{MediaType: "image/png", Data: data[:4]}, {Name: "huge", Data: noise(101)}, {URL: "javascript:alert(1)"}}
		return runtime.WithFiles{Value: "cropped", Files: files}, err
	}}
	var asked []protocol.File
	hook := func(_ context.Context, request runtime.HookRequest) (runtime.HookAnswer, error) {
		asked = request.Files
		return runtime.HookAnswer{}, nil
	}
	agent, s := startPuppet(t, runtime.Config{Tools: []runtime.Tool{crop}, Limits: protocol.Limits{FileBytes: 100}, Hook: hook})
	upload(s, "f", noise(9))
	frame := promptNaming("r1", "f")
	frame.Text = ""
	s.Do(frame)
	described := []protocol.File{{FileID: "f", MediaType: "image/png", Name: "f.png", Bytes: 9}}
	require.Equal(t, described, asked)
	row, _ := s.Runtime.Session(t.Context(), s.Key)
	require.Equal(t, "f.png", row.Title)
	first := agent.next()
	s.Do(promptNaming("r2", "f"))
	first.StartMessage()
	first.File(runtime.Attachment{Data: []byte("taken back")})
	first.Retry()
	first.File(runtime.Attachment{Name: "a.txt", Data: []byte("kept")})
	first.call("crop")

	second := agent.next()
	messages := second.history(t)
	require.Len(t, messages, 2)
	require.Equal(t, described, messages[0].Files)
	made, given := messages[1].Files, messages[1].Calls[0].Files
	require.Equal(t, []protocol.File{{FileID: made[0].FileID, MediaType: "text/plain", Name: "a.txt", Bytes: 4}}, made)
	require.JSONEq(t, `"cropped"`, string(messages[1].Calls[0].Output))
	data, err := second.ReadFile(t.Context(), given[0].FileID)
	require.NoError(t, err)
	require.Equal(t, noise(9)[:4], data)
	require.Equal(t, []protocol.File{{MediaType: "application/octet-stream", Name: "huge", Bytes: 101}, {MediaType: "application/octet-stream"}}, given[1:])
	_, err = second.ReadFile(t.Context(), "missing")
	require.ErrorIs(t, err, runtime.ErrNoFile)
	second.say("done")
	require.Equal(t, described, agent.next().Files, "a prompt keeps its files through the queue")
	require.Len(t, runtimetest.All(s.Until(runtimetest.Ended("r1")), protocol.FileEvent), 5)
}

func TestAForkHasItsOwnCopyOfTheFilesThatItsRunsName(t *testing.T) {
	onEachStore(t, func(t *testing.T, store runtime.Store) {
		const large = 5*pieceBytes + 1
		rt := runtimetest.Start(t, runtime.Config{Store: store, Agent: runtime.AgentFunc(narrate), MaxSpaceFileBytes: 3*large - 1})
		s := story{Session: runtimetest.Open(t, rt, "a"), t: t, store: store}
		upload(s.Session, "early", noise(large))
		upload(s.Session, "late", noise(9))
		s.attach("r1", "early")
		s.attach("r2", "late")
		require.Nil(t, rt.Fork(t.Context(), s.Key, "b", protocol.ForkPoint{RunID: "r1"}))
		require.Equal(t, protocol.TooLarge, rt.Fork(t.Context(), s.Key, "c", protocol.ForkPoint{RunID: "r1"}).Code)
		require.Nil(t, rt.Delete(t.Context(), s.Key))
		require.Equal(t, []string{"b"}, sessionIDs(t, store))
		require.Equal(t, noise(large), download(s.named("b").Session, "early"))
		require.Nil(t, download(s.named("b").Session, "late"))
		s.named("b").attach("r3", "early")
	})
}

func TestAFileThatIsUploadedAgainWaitsAnotherDayForItsPrompt(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		store := emptyStore(t)
		s := startStory(t, store, 0)
		after := func(pause time.Duration) {
			s.Runtime.Close()
			time.Sleep(pause)
			s = startStory(t, store, 0)
			time.Sleep(5 * time.Second)
		}
		upload(s.Session, "again", noise(9))
		upload(s.Session, "other", noise(9))
		after(23 * time.Hour)
		upload(s.Session, "again", noise(9))
		require.Equal(t, protocol.Conflict, putFile(s.Session, "other", 8, bytes.NewReader(noise(8))))
		after(23 * time.Hour)
		require.NotNil(t, download(s.Session, "again"))
		require.Nil(t, download(s.Session, "other"))
		after(time.Hour)
		require.Empty(t, sessionIDs(t, store))
	})
}
