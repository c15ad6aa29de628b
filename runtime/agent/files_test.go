package agent_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/tidwall/gjson"
)

const picture, document = "\x89PNG\r\n\x1a\n\x00\xff picture", "%PDF-1.7\n\x00\xfe document"

// filesIn gives the files in a request as "type:bytes" or as their URLs, and an error for a part that the API would refuse.
func filesIn(api string, request gjson.Result) (files []string, err error) {
	add := func(ok bool, address string, part gjson.Result) {
		mediaType, encoded, inline := strings.Cut(strings.TrimPrefix(address, "data:"), ";base64,")
		data, bad := base64.StdEncoding.Strict().DecodeString(encoded)
		if inline {
			address = mediaType + ":" + string(data)
		}
		if files = append(files, address); !ok || bad != nil || !inline && !strings.HasPrefix(address, "https://") {
			err = fmt.Errorf("a bad part: %.300s", part.Raw)
		}
	}
	var visit func(parts gjson.Result, allowed bool)
	visit = func(parts gjson.Result, allowed bool) {
		for _, p := range parts.Array() {
			switch kind := p.Get("type").Str; api + " " + kind {
			case "openai image_url":
				add(allowed, p.Get("image_url.url").Str, p)
			case "openai file":
				add(allowed && p.Get("file.filename").Str != "", p.Get("file.file_data").Str, p)
			case "anthropic image", "anthropic document":
				address, mediaType := p.Get("source.url").Str, p.Get("source.media_type").Str
				if p.Get("source.type").Str == "base64" {
					address = mediaType + ";base64," + p.Get("source.data").Str
				}
				add(allowed && (mediaType == "" || (kind == "document") == (mediaType == "application/pdf")), address, p)
			case "anthropic tool_result":
				visit(p.Get("content"), true)
			case "responses input_image":
				add(allowed && p.Get("detail").Exists(), p.Get("image_url").Str, p)
			case "responses input_file":
				add(allowed && p.Get("filename").Exists() == p.Get("file_data").Exists(), p.Get("file_data").Str+p.Get("file_url").Str, p)
			}
		}
	}
	for _, turn := range turns(request) {
		visit(turn.Get("content"), turn.Get("role").Str == "user")
		visit(turn.Get("output"), true)
	}
	return files, err
}

func (s *session) sentFiles(a api) string {
	s.t.Helper()
	files, err := filesIn(strings.TrimPrefix(a.name, "openai-"), s.request(-1))
	if err != nil {
		s.t.Error(err)
	}
	return strings.Join(files, " | ")
}

func (s *session) upload(name, mediaType, data string) protocol.File {
	s.t.Helper()
	file, err := s.rt.PutFile(s.t.Context(), s.key, protocol.File{FileID: name, Name: name, MediaType: mediaType, Bytes: -1}, strings.NewReader(data))
	if err != nil {
		s.t.Fatal(err)
	}
	return protocol.File{FileID: file.FileID}
}

func (s *session) askWith(text string, files ...protocol.File) run {
	s.t.Helper()
	s.runs++
	s.do(protocol.Frame{Type: protocol.Prompt, Text: text, Files: files, RunID: fmt.Sprint("r", s.runs)})
	return s.await()
}

func TestFilesReachEachAPIInLaterTurnsAndAfterACrash(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) { x.send(a.spell(reply{text: "ok"})...) }).session("s")
		const want = "image/png:" + picture + " | application/pdf:" + document + " | https://example.com/a.png"
		events := s.askWith("", s.upload("a.png", "image/png", picture), s.upload("b.pdf", "", document), protocol.File{URL: "https://example.com/a.png", MediaType: "image/png"})
		equal(t, "the run", events.text(), "ok")
		equal(t, "the files", s.sentFiles(a), want)
		s.crash(func() {})
		s.askWith("and these?",
			s.upload("plain.txt", "text/plain", "\ufeffcafé 1"), s.upload("wide.csv", "text/csv", "\xff\xfec\x00a\x00f\x00\xe9\x00 \x002\x00"),
			s.upload("old.txt", "text/plain", "caf\xe9 3"), s.upload("code.ts", "video/mp2t", "café 4"), s.upload("a.zip", "application/zip", "PK\x00\xff"))
		equal(t, "the files of the next turn", s.sentFiles(a), want)
		for _, text := range []string{`begins.]\ncafé 1\n`, `begins.]\ncafé 2\n`, "café 3", "café 4", `a.zip\" (application/zip) is left out`} {
			contains(t, s.request(-1).Raw, text)
		}
	})
}

func TestAFileThatTheModelRefusesBecomesANoteAndCostsNoHistory(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		for _, refusal := range []string{`{"error":{"message":"Could not process the file."}}`, a.tooLong} {
			s := start(t, a, agent.Config{}, func(x exchange) {
				if strings.Contains(x.body.Raw, base64.StdEncoding.EncodeToString([]byte(document))) {
					x.refuse(http.StatusBadRequest, refusal)
				} else {
					x.send(a.spell(reply{text: "ok"})...)
				}
			}).session("s")
			s.ask("remember me")
			equal(t, "the run", s.askWith("look", s.upload("a.png", "image/png", picture), s.upload("b.pdf", "", document)).text(), "ok")
			before := s.count()
			equal(t, "the next run", s.ask("go on").text(), "ok")
			equal(t, "its requests", s.count()-before, 1)
			equal(t, "the files", s.sentFiles(a), "image/png:"+picture)
			contains(t, s.request(-1).Raw, `b.pdf\" (application/pdf) is left out`)
			contains(t, s.request(-1).Raw, "remember me")
		}
	})
}

func TestAnOlderFileThatMakesARequestTooLargeCostsNoHistoryThenOrLater(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) {
			if len(x.body.Raw) > 100_000 {
				x.refuse(http.StatusRequestEntityTooLarge, "<html>Request Entity Too Large</html>")
			} else {
				x.send(a.spell(reply{text: "ok"})...)
			}
		}).session("s")
		large := picture + strings.Repeat("x", 40_000)
		s.askWith("remember me", s.upload("old.png", "image/png", large+"old"))
		equal(t, "the run", s.askWith("look", s.upload("new.png", "image/png", large+"new")).text(), "ok")
		equal(t, "only the new file is sent", s.sentFiles(a) == "image/png:"+large+"new", true)
		for range 3 {
			s.ask(strings.Repeat("long ", 2000))
		}
		equal(t, "the first prompt is sent", strings.Contains(s.request(-1).Raw, "remember me"), true)
		equal(t, "requests, of which one was refused", s.count(), 6)
	})
}

func TestAFileWithMoreTokensThanEstimatedDoesNotLowerTheLimitOfLaterRequests(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) {
			if x.n > 0 && strings.Contains(x.body.Raw, base64.StdEncoding.EncodeToString([]byte(document))) {
				x.refuse(http.StatusBadRequest, a.tooLong)
			} else {
				x.send(a.spell(reply{text: "ok"})...)
			}
		}).session("s")
		s.askWith("read this", s.upload("a.pdf", "", document))
		equal(t, "the run", s.ask("remember me").text(), "ok")
		for range 3 {
			s.ask(strings.Repeat("long ", 2000))
		}
		equal(t, "the prompt after the file is sent", strings.Contains(s.request(-1).Raw, "remember me"), true)
	})
}

func TestACountThatFallsWithFilesIsNoSilentCut(t *testing.T) {
	t.Parallel()
	a := openaiAPI()
	s := start(t, a, agent.Config{}, func(x exchange) {
		// As when a large new picture takes the place of two older ones.
		x.write(strings.Replace(stream(a.spell(reply{text: "ok"})...), `"prompt_tokens":11`, fmt.Sprint(`"prompt_tokens":`, 900-x.n), 1))
	}).session("s")
	s.askWith("remember me", s.upload("a.png", "image/png", picture))
	s.askWith("look", s.upload("b.png", "image/png", picture))
	s.ask("go on")
	equal(t, "the whole conversation is sent", extends(s.request(-1), s.request(0)), true)
}

func TestFilesCountTowardTheContext(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{ContextTokens: 6000}, func(x exchange) { x.send(a.spell(reply{text: "ok"})...) }).session("s")
		for i := range 6 {
			s.askWith("look", s.upload(fmt.Sprint(i), "image/png", fmt.Sprint(picture, i)))
			if sent := s.sentFiles(a); !strings.HasSuffix(sent, fmt.Sprint(i)) || strings.Count(sent, picture) > 3 {
				t.Errorf("prompt %d was sent with %q", i, sent)
			}
		}
	})
}

func TestTheModelSeesAToolsPicture(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		w := start(t, a, agent.Config{}, func(x exchange) {
			if x.n == 0 {
				x.send(a.spell(reply{calls: []call{{"c1", "shoot", "{}"}}})...)
			} else {
				x.send(a.spell(reply{text: "ok"})...)
			}
		})
		w.crash(func() {
			w.cfg.Tools = []runtime.Tool{{Name: "shoot", Run: func(context.Context, runtime.Invocation) (any, error) {
				return runtime.WithFiles{Value: "done", Files: []runtime.Attachment{{Data: []byte(picture)}}}, nil
			}}}
		})
		s := w.session("s")
		equal(t, "the file's type", s.ask("go").of(protocol.FileEvent)[0].MediaType, "image/png")
		equal(t, "the files", s.sentFiles(a), "image/png:"+picture)
		s.ask("again")
		equal(t, "the files of the next turn", s.sentFiles(a), "image/png:"+picture)
	})
}

func TestAPictureThatTheModelDrawsBecomesAFileAndGoesBackAsOne(t *testing.T) {
	t.Parallel()
	a := responsesAPI()
	s := start(t, a, agent.Config{}, func(x exchange) {
		item := `{"type":"image_generation_call","id":"i","status":"completed","result":"` + base64.StdEncoding.EncodeToString([]byte(picture)) + `"}`
		x.send(`{"type":"response.completed","response":{"status":"completed","output":[` + item + `]}}`)
	}).session("s")
	equal(t, "the file's size", s.ask("draw").of(protocol.FileEvent)[0].Bytes, int64(len(picture)))
	s.ask("bluer")
	equal(t, "the files", s.sentFiles(a), "image/png:"+picture)
}

func TestAGUIToolsPictureBecomesAFileAndGoesBackAsAPart(t *testing.T) {
	t.Parallel()
	const parts = `[{"type":"text","text":"See"},{"type":"image","source":{"type":"data","value":"AP8=","mimeType":"image/png"}}]`
	s := scripted(t, []string{callsTool("x", "draw", "{}"), ev("TOOL_CALL_RESULT", `'messageId':'r','toolCallId':'x','content':`+parts), finished()})
	equal(t, "the file's size", s.ask("hi").of(protocol.FileEvent)[0].Bytes, 2)
	s.ask("next")
	sent := s.request(1).Get("messages.2.content")
	equal(t, "the content", sent.Get("0.text").Str+" "+sent.Get("1.source.value").Str, "See AP8=")
}

func TestAFileThatFailsAnAgentIsANoteFromThenOn(t *testing.T) {
	t.Parallel()
	s := scripted(t, []string{says("a", "Let me see"), ev("RUN_ERROR", `'message':'Unknown type.'`)})
	s.askWith("look", s.upload("a.zip", "application/zip", "PK\x00"))
	equal(t, "the first request's file", s.request(0).Get("messages.0.content.1.source.value").Str, "UEsA")
	s.ask("next")
	contains(t, s.request(1).Get("messages.0.content.1.text").Str, "is left out")
}
