package mcp

import (
	"context"
	"fmt"
	"net/http"
)

// failure is why one request got no answer.
type failure struct {
	// cause is for users and models. It continues a sentence that names the server.
	cause string
	// detail is for the log. It may hold addresses, and whatever the server wrote.
	detail string
	// status is that of an HTTP answer.
	status int
	// temporary says that the same request may succeed later.
	temporary bool
}

const outcomeUnknown = ", so the call may or may not have taken effect"

var (
	errTooLarge   = &failure{cause: fmt.Sprintf("sent an answer of more than %d MiB", messageBytes>>20)}
	errTooDeep    = &failure{cause: fmt.Sprintf("sent an answer nested more than %d deep", messageDepth)}
	errTooSlow    = &failure{cause: "sent a large answer too slowly"}
	errUnreadable = &failure{cause: "sent an answer that cannot be read"}
	errCut        = &failure{cause: "ended its answer early"}
	errRejected   = &failure{cause: "did not take the request"}
	errNoAnswer   = &failure{cause: "did not answer", temporary: true}
	errStopped    = &failure{cause: "stopped"}
)

func (f *failure) Error() string {
	if f.detail == "" {
		return f.cause
	}
	return f.cause + ": " + f.detail
}

// with gives a copy that has a detail.
func (f failure) with(detail any) *failure {
	f.detail = fmt.Sprint(detail)
	return &f
}

func statusFailure(status int, body string) *failure {
	return &failure{
		cause: fmt.Sprintf("answered with status %d (%s)", status, http.StatusText(status)), detail: excerpt(body), status: status,
		temporary: status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status > http.StatusNotImplemented,
	}
}

// abortKey holds, in a request's context, the function that cancels it.
type abortKey struct{}

// abort fails the request that ctx belongs to. An error handed to the SDK would fail all of them.
func abort(ctx context.Context, why error) {
	if cancel, ok := ctx.Value(abortKey{}).(context.CancelCauseFunc); ok {
		cancel(why)
	}
}
