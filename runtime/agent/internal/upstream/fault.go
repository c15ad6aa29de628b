package upstream

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// The codes of run.failed that an upstream can cause.
const (
	CodeError        = "upstream_error"
	CodeUnauthorized = "upstream_unauthorized"
	CodeUnreachable  = "upstream_unreachable"
	CodeRateLimited  = "upstream_rate_limited"
	CodeTimeout      = "upstream_timeout"
	CodeIncomplete   = "upstream_incomplete"
	CodeTooLong      = "context_too_long"
)

// Fault is a failed attempt. Its message may hold a secret until [Endpoint.Retry] has cleaned it.
type Fault struct {
	Code    string
	Message string
	// Passing says that the same request may succeed later, though not before Wait is over.
	Passing bool
	Wait    time.Duration
	// Refused says that no reply began, and Unsent that the upstream never saw the request.
	Refused, Unsent bool
}

func (f *Fault) Error() string { return f.Message }

// Incomplete is the fault of a stream that ended before the upstream said that it was done.
func Incomplete(why string) *Fault {
	return &Fault{Code: CodeIncomplete, Message: "The upstream's reply is incomplete: " + why + ".", Passing: true}
}

// Reported is the fault of an error object inside a stream that began well.
func Reported(event gjson.Result) *Fault {
	status := int(cmp.Or(event.Get("error.code").Int(), event.Get("error.status").Int(), event.Get("code").Int()))
	switch event.Get("error.type").Str {
	case "authentication_error", "permission_error":
		status = http.StatusForbidden
	case "invalid_request_error":
		status = http.StatusBadRequest
	case "rate_limit_error":
		status = http.StatusTooManyRequests
	}
	if status < 400 || status > 599 {
		status = http.StatusInternalServerError
	}
	fault := classify(status, event.Raw)
	fault.Message = "The upstream reported an error: " + explanation(event.Raw)
	return fault
}

func transportFault(host string, err error) *Fault {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // The wrapper repeats the URL, query and all.
	}
	op, _ := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	misconfigured := untrusted || errors.Is(err, http.ErrSchemeMismatch)
	if misconfigured || op != nil && op.Op == "dial" {
		return &Fault{
			Code: CodeUnreachable, Passing: !misconfigured, Refused: true, Unsent: true,
			Message: fmt.Sprintf("Cannot reach %s: %v. Check the agent's URL, and that the server is running.", host, err),
		}
	}
	return Incomplete(fmt.Sprintf("the connection to %s failed: %v", host, err))
}

func statusFault(res *http.Response, address *url.URL, body string) *Fault {
	fault := classify(res.StatusCode, body)
	fault.Refused, fault.Wait = true, retryAfter(res.Header.Get("Retry-After"))
	answer := strings.TrimSpace(fmt.Sprintf("%s%s answered %d %s", address.Host, address.Path, res.StatusCode, http.StatusText(res.StatusCode)))
	switch status := res.StatusCode; {
	case status < http.StatusBadRequest:
		target, _, _ := strings.Cut(res.Header.Get("Location"), "?")
		fault.Message = fmt.Sprintf("%s. Redirects are not followed: set the agent's URL to match %s.", answer, target)
	case status == http.StatusUnauthorized:
		// The body is left out, since here providers quote parts of the key.
		fault.Message = answer + ": the agent's key is missing or was refused. Check the key."
	case status == http.StatusNotFound || status == http.StatusMethodNotAllowed:
		fault.Message = answer + ". Check the agent's URL and model. It said: " + explanation(body)
	default:
		fault.Message = answer + ": " + explanation(body)
	}
	return fault
}

func classify(status int, body string) *Fault {
	body = strings.ToLower(body)
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(body, phrase) })
	}
	switch {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return &Fault{Code: CodeUnauthorized}
	// A request that is larger than a whole minute's allowance gets 429 too, and never passes.
	case status == http.StatusTooManyRequests && says("request too large"):
		return &Fault{Code: CodeTooLong}
	case status == http.StatusTooManyRequests:
		return &Fault{Code: CodeRateLimited, Passing: !says("insufficient_quota")}
	// No status stands for a request that is too long, and each server has its own words.
	case status == http.StatusRequestEntityTooLarge || says("context_length", "context length", "context window", "context size",
		"context limit", "prompt is too long", "input is too long", "prompt too long", "maximum prompt length", "maximum model length",
		"too many tokens", "exceeds the maximum number of tokens", "reduce the length", "exceeded model token limit"):
		return &Fault{Code: CodeTooLong}
	}
	return &Fault{Code: CodeError, Passing: status >= 500 || status == http.StatusRequestTimeout || status == http.StatusConflict}
}

// explanation finds the words for people in an error's body.
func explanation(body string) string {
	if !Valid(body) {
		if strings.HasPrefix(strings.TrimSpace(body), "<") {
			return "(a web page)"
		}
		return cmp.Or(strings.TrimSpace(body), "(nothing)")
	}
	for _, path := range []string{"error.message", "error", "message", "detail", "0.error.message", "choices.0.error.message"} {
		if text := gjson.Get(body, path).Str; text != "" {
			return text
		}
	}
	return body
}

func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseFloat(header, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 86400) * float64(time.Second))
	}
	if when, err := http.ParseTime(header); err == nil {
		return time.Until(when)
	}
	return 0
}
