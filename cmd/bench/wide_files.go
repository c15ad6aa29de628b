//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// transfer makes a request whose body is not JSON. The caller closes the answer's, unless there is an error.
func transfer(ctx context.Context, method, url string, body io.Reader, size int64) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	req.ContentLength = size
	res, err := http.DefaultTransport.RoundTrip(req)
	if err != nil || res.StatusCode < http.StatusMultipleChoices {
		return res, err
	}
	defer res.Body.Close()
	answer, _ := io.ReadAll(res.Body)
	return nil, fmt.Errorf("%s %s was refused: %s", method, url, answer)
}

func fileURL(base, session, fileID string) string {
	return base + client.SessionPath(session) + "/files/" + fileID
}

func upload(ctx context.Context, url string, body io.Reader, size int64) error {
	res, err := transfer(ctx, http.MethodPut, url, body, size)
	if err != nil {
		return err
	}
	return res.Body.Close()
}

// picture gives bytes that do not compress, and begin as a PNG does.
func picture(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // never fails
	copy(data, "\x89PNG\r\n\x1a\n")
	return data
}

func (w *wide) put(ctx context.Context, session, fileID string, data []byte) error {
	return upload(ctx, fileURL(w.target(0).URL, session, fileID), bytes.NewReader(data), int64(len(data)))
}

func (w *wide) files(ctx context.Context, n int) error {
	var named []protocol.File
	data := picture(n << 20)
	err := w.beside(ctx, "upload n MiB", 3, func(i int) error {
		named = append(named, protocol.File{FileID: fmt.Sprint("f", i)})
		return w.put(ctx, "album", named[i].FileID, data)
	})
	if err == nil {
		err = w.as(ctx, func(u user) error {
			_, err := u.time(protocol.Frame{Type: protocol.Prompt, SessionID: "album", Text: streamPrompt(1, 0), Files: named}, has(protocol.RunCompleted))
			return err
		})
	}
	if err != nil {
		return err
	}
	_, copyErr := w.copies(ctx, "a store with three such files")
	return errors.Join(copyErr,
		w.beside(ctx, "download one", 3, func(i int) error {
			res, err := transfer(ctx, http.MethodGet, fileURL(w.target(0).URL, "album", named[i].FileID), nil, 0)
			if err != nil {
				return err
			}
			defer res.Body.Close()
			_, err = io.CopyN(io.Discard, res.Body, int64(len(data)))
			return err
		}),
		w.fork(ctx, "fork the session with the three", "album", 1, 0),
		w.beside(ctx, "delete it", 1, func(int) error { return w.call(ctx, http.MethodDelete, "album", "", nil, nil) }),
		w.smallFiles(ctx, 25*n))
}

// smallFiles times an upload into a space where that many sessions hold files.
func (w *wide) smallFiles(ctx context.Context, sessions int) error {
	data := picture(10 << 10)
	if err := atOnce(sessions, 8, func(i int) error { return w.put(ctx, sessionName(i), "f", data) }); err != nil {
		return err
	}
	return w.repeatWhole("upload 10 KiB, where 25 n sessions hold files", 0, func(int) error { return w.put(ctx, w.newName(), "f", data) })
}
