package upstream

import (
	"bytes"
	"encoding/base64"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/stretchr/testify/require"
)

func TestARequestHasTheBase64OfEachFileInPlaceOfItsMark(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.ContentLength == int64(len(body)) {
			_, _ = w.Write(body)
		}
	}))
	defer echo.Close()
	endpoint, err := New(agent.Config{URL: echo.URL})
	require.NoError(t, err)

	var blobs, ofAnother Blobs
	foreign := ofAnother.Mark([]byte("another request's"))
	blobs.Mark([]byte("left out of the body"))
	marked, want := []string{foreign}, []string{foreign}
	for _, size := range []int{0, 1, 2, 3, 3<<14 - 1, 3 << 14, 3<<14 + 1, 1 << 20} {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		mark, encoded := blobs.Mark(data), base64.StdEncoding.EncodeToString(data)
		marked, want = append(marked, mark, "data:,"+mark), append(want, encoded, "data:,"+encoded)
	}
	require.Less(t, len(Marshal(marked)), 2000)

	req, err := http.NewRequestWithContext(blobs.Into(t.Context()), http.MethodPost, echo.URL, bytes.NewReader(Marshal(marked)))
	require.NoError(t, err)
	res, err := endpoint.Do(req)
	require.NoError(t, err)
	defer res.Body.Close()
	got, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	require.True(t, bytes.Equal(Marshal(want), got), "the body")

	again, err := req.GetBody()
	require.NoError(t, err)
	got, err = io.ReadAll(again)
	require.NoError(t, err)
	require.True(t, bytes.Equal(Marshal(want), got), "the body for a second connection")
}
