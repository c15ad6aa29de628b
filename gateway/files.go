package gateway

import (
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/mux"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// uploadStepBytes of a file must come within each BodyTimeout. So a slow link may take long, and a trickle may not.
const uploadStepBytes = 256 << 10

// fileOf gives the session and the id of the file that a route names.
func (g *Gateway) fileOf(r *http.Request, who *Principal, n need) (runtime.Key, string, *protocol.Error) {
	sessionID, fileID := mux.Vars(r)["id"], mux.Vars(r)["fileId"]
	if !protocol.ValidID(sessionID) || !protocol.ValidID(fileID) {
		return runtime.Key{}, "", protocol.Errorf(protocol.BadFrame, "sessionId and fileId must each be %s", protocol.IDRule)
	}
	key, err := g.authorize(who, n, sessionID)
	return key, fileID, err
}

func (g *Gateway) serveUpload(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	key, fileID, err := g.fileOf(r, who, write)
	if err != nil {
		return err
	}
	query, err := parseQuery(r)
	if err != nil {
		return err
	}
	file := protocol.File{FileID: fileID, MediaType: r.Header.Get("Content-Type"), Name: query.Get("name"), Bytes: r.ContentLength}
	query.Del("name")
	switch encoding := r.Header.Get("Content-Encoding"); {
	case len(query) > 0:
		return protocol.Errorf(protocol.BadFrame, "an upload's query takes only name")
	case protocol.MediaType(file.MediaType) == "multipart/form-data":
		return protocol.Errorf(protocol.BadFrame, "the body must be the file itself, not a form that holds it")
	case encoding != "" && encoding != "identity":
		return protocol.Errorf(protocol.BadFrame, "the body must be the file itself, with no Content-Encoding")
	}
	body := &steadyReader{control: http.NewResponseController(w), timeout: g.cfg.Limits.BodyTimeout,
		Reader: throttledReader{r.Context(), g.quotas.readLimiter(who).forUploads(), r.Body}}
	if file, err = g.rt.PutFile(r.Context(), key, file, body); err == nil {
		writeJSON(w, http.StatusCreated, file)
	}
	return err
}

// steadyReader moves a request's deadline on with each uploadStepBytes.
type steadyReader struct {
	io.Reader
	control *http.ResponseController
	timeout time.Duration
	left    int
}

func (r *steadyReader) Read(buf []byte) (int, error) {
	if r.left <= 0 {
		r.left = uploadStepBytes
		_ = r.control.SetReadDeadline(time.Now().Add(r.timeout))
	}
	n, err := r.Reader.Read(buf)
	r.left -= n
	return n, err
}

func (g *Gateway) serveDownload(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	key, fileID, err := g.fileOf(r, who, read)
	if err != nil {
		return err
	}
	file, pieces, err := g.rt.OpenFile(r.Context(), key, fileID)
	if err != nil {
		return err
	}
	control, sent := http.NewResponseController(w), false
	for piece, err := range pieces {
		if err != nil && sent {
			panic(http.ErrAbortHandler) // The client must not take a part for the whole.
		} else if err != nil {
			return err
		}
		if !sent {
			describeFile(w.Header(), file)
		}
		sent = true
		_ = control.SetWriteDeadline(time.Now().Add(answerTimeout))
		if _, err := w.Write(piece); err != nil {
			return nil
		}
	}
	if !sent {
		describeFile(w.Header(), file)
	}
	return nil
}

// describeFile sets the headers under which no browser runs a file, whether it is opened, framed, or loaded as a script.
func describeFile(h http.Header, file protocol.File) {
	h.Set("Content-Type", servedType(file.MediaType))
	h.Set("Content-Length", strconv.FormatInt(file.Bytes, 10))
	params := map[string]string{}
	if file.Name != "" {
		params["filename"] = file.Name
	}
	h.Set("Content-Disposition", mime.FormatMediaType("attachment", params))
	h.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Resource-Policy", "same-site")
	h.Set("Cache-Control", "no-store")
}

// servedType gives a type only if it is known to hold no script. A page may make a blob of the answer, which keeps no other header.
func servedType(mediaType string) string {
	family, subtype, _ := strings.Cut(mediaType, "/")
	plays := (family == "audio" || family == "video") && !strings.Contains(subtype, "xml")
	if plays || protocol.RasterImage(mediaType) || slices.Contains([]string{"application/pdf", "application/json", "text/plain", "text/csv", "text/markdown"}, mediaType) {
		return mediaType
	}
	return "application/octet-stream"
}
