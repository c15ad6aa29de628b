package upstream

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"io"
	"net/http"
)

// Blobs keeps files out of a request's JSON, which an SDK scans and copies again at each level of
// its nesting. The JSON holds a mark for each, and its base64 is made only as the body is sent.
type Blobs struct {
	// prefix begins each mark. It is random, so no text of a user's or a model's holds it.
	prefix string
	data   map[string][]byte
}

// Mark gives the mark that stands for data in base64, within a JSON string.
func (b *Blobs) Mark(data []byte) (mark string) {
	if b.data == nil {
		b.prefix, b.data = rand.Text(), map[string][]byte{}
	}
	name := rand.Text()
	b.data[name] = data
	return b.prefix + name
}

type blobsKey struct{}

// Into gives the context for a request that holds these marks, which [Endpoint.Do] then replaces.
func (b *Blobs) Into(ctx context.Context) context.Context {
	if b.data == nil {
		return ctx
	}
	return context.WithValue(ctx, blobsKey{}, b)
}

// fillBlobs gives a request the body that its marks stand for.
func fillBlobs(req *http.Request) error {
	b, ok := req.Context().Value(blobsKey{}).(*Blobs)
	if !ok {
		return nil
	}
	marked, err := io.ReadAll(req.Body)
	if err != nil {
		return err
	}
	texts := bytes.Split(marked, []byte(b.prefix))
	blobs := make([][]byte, len(texts)) // each comes before its text
	req.ContentLength = 0
	for i, text := range texts {
		if i > 0 {
			blobs[i], texts[i] = b.data[string(text[:len(b.prefix)])], text[len(b.prefix):]
		}
		req.ContentLength += int64(base64.StdEncoding.EncodedLen(len(blobs[i])) + len(texts[i]))
	}
	req.GetBody = func() (io.ReadCloser, error) {
		var parts []io.Reader
		for i, text := range texts {
			parts = append(parts, &base64Reader{data: blobs[i]}, bytes.NewReader(text))
		}
		return io.NopCloser(io.MultiReader(parts...)), nil
	}
	req.Body, err = req.GetBody()
	return err
}

// base64Reader encodes its data a piece at a time.
type base64Reader struct {
	data    []byte
	encoded bytes.Buffer
}

func (r *base64Reader) Read(p []byte) (int, error) {
	const pieceBytes = 3 << 14 // a multiple of three, so that only the last is padded
	if r.encoded.Len() == 0 {
		n := min(len(r.data), pieceBytes)
		r.encoded.Reset()
		r.encoded.Write(base64.StdEncoding.AppendEncode(r.encoded.AvailableBuffer(), r.data[:n]))
		r.data = r.data[n:]
	}
	return r.encoded.Read(p)
}
