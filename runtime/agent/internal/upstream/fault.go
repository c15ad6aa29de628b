package upstream

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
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

// CodeSlow is the code of run.retrying for an attempt that has not failed, but has said nothing yet.
const CodeSlow = "upstream_slow"

// Fault is a failed attempt. Its texts may hold a secret until [Endpoint.Retry] has cleaned them.
type Fault struct {
	Code string
	// Message gives users the cause in plain words. Detail is for the operator's log:
	// addresses, bodies and advice. Reason is the upstream's own code, if it gave one.
	Message, Detail, Reason string
	// Hint is for the operator's log too: a mistake in the set-up that often causes such a fault.
	Hint string
	// Param is the field of the request that the upstream objects to, if it says so.
	Param string
	// Retryable says that the same request may succeed later, though not before Wait is over.
	Retryable bool
	Wait      time.Duration
	// Suspect says that the request's content may be the cause, so that another could succeed.
	Suspect bool
	// Refused says that no reply began, and Unsent that the upstream never saw the request.
	Refused, Unsent bool
	// Status is that of the HTTP response, if that was the fault.
	Status int
	// Away says that the upstream is not there, and is waited for as through a deploy.
	Away bool
}

func (f *Fault) Error() string { return cmp.Or(f.Detail, f.Message) }

// Incomplete is the fault of a stream that ended before the upstream said that it was done.
func Incomplete(why string) *Fault {
	return &Fault{Code: CodeIncomplete, Message: "The AI service broke off its answer.", Detail: "The reply is incomplete: " + why + ".", Retryable: true}
}

// TooLarge is the fault of a reply with more than [MaxBytes] of something.
func TooLarge(what string) *Fault {
	return &Fault{Code: CodeError, Message: fmt.Sprintf("The AI service sent more than %d MiB of %s.", MaxBytes>>20, what)}
}

// Reported is the fault of an error object inside a stream that began well.
func Reported(event gjson.Result) *Fault { return new(Endpoint).Reported(event) }

// Reported is like the function, and reads the error with the vendor's SDK first.
func (e *Endpoint) Reported(event gjson.Result) *Fault {
	p := e.problem(event.Raw)
	fault := classify(p.status(), p)
	fault.Detail = "The upstream reported an error: " + p.describe()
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
			Code: CodeUnreachable, Retryable: !misconfigured, Refused: true, Unsent: true,
			Message: "The AI service cannot be reached.",
			Detail:  fmt.Sprintf("Cannot reach %s: %v. Check the agent's URL, and that the server is running.", host, err),
		}
	}
	return Incomplete(fmt.Sprintf("the connection to %s failed: %v", host, err))
}

// Misconfigured is what users are told of a fault that only the operator can put right.
const Misconfigured = "The AI service is not set up correctly."

func (e *Endpoint) statusFault(res *http.Response, address *url.URL, body string) *Fault {
	p := e.problem(body)
	fault := classify(res.StatusCode, p)
	fault.Refused, fault.Status, fault.Wait = true, res.StatusCode, cmp.Or(headerWait(res.Header), fault.Wait)
	answer := strings.TrimSpace(fmt.Sprintf("%s%s answered %d %s", address.Host, address.Path, res.StatusCode, http.StatusText(res.StatusCode)))
	switch status := res.StatusCode; {
	case status < http.StatusBadRequest:
		target, _, _ := strings.Cut(res.Header.Get("Location"), "?")
		fault.Detail = fmt.Sprintf("%s. Redirects are not followed: set the agent's URL to match %s.", answer, target)
	case status == http.StatusUnauthorized:
		// The body is left out, since here providers quote parts of the key.
		fault.Detail = answer + ": the agent's key is missing or was refused. Check the key."
	case status == http.StatusNotFound || status == http.StatusMethodNotAllowed:
		suspects := "URL"
		if e.Model != "" {
			suspects = "URL and model"
			fault.Message = p.after(fmt.Sprintf("The AI service was not found, or does not know the model %q.", e.Model))
		}
		fault.Detail = answer + ". Check the agent's " + suspects + ". It said: " + p.describe()
	default:
		fault.Detail = answer + ": " + p.describe()
	}
	return fault
}

// classify decides by the status alone whether a request is sent again as it is, or may be
// changed. The upstream's words only tell one refusal from another. A status of 0 is unknown.
func classify(status int, p problem) *Fault {
	fault := &Fault{Code: CodeError, Reason: cmp.Or(p.Code, p.Type), Param: p.Param, Wait: p.wait}
	switch {
	case status == http.StatusUnauthorized:
		fault.Code, fault.Message = CodeUnauthorized, "The AI service did not accept this server's key."
	case status == http.StatusPaymentRequired, p.quotaSpent():
		fault.Code, fault.Message = CodeRateLimited, "This server's quota with the AI service is used up."
	case status == http.StatusTooManyRequests && !p.exceedsRate():
		fault.Code, fault.Message, fault.Retryable = CodeRateLimited, "The AI service has too many requests; try again later.", true
	case status == 0, status >= 500, status == http.StatusRequestTimeout, status == http.StatusConflict:
		// Some servers fail this way each time that they meet a certain request.
		fault.Suspect = status == 0 || status == http.StatusInternalServerError
		fault.Message, fault.Retryable = "The AI service failed; try again later.", true
		if fault.Suspect && p.saysTooLong() {
			fault.Code, fault.Message = CodeTooLong, tooLong
		}
	case status < 400, status == http.StatusNotFound, status == http.StatusMethodNotAllowed:
		fault.Message = Misconfigured
	case status == http.StatusRequestEntityTooLarge, status == http.StatusTooManyRequests, p.saysTooLong():
		fault.Code, fault.Message, fault.Suspect = CodeTooLong, p.after(tooLong), true
	default:
		fault.Message, fault.Suspect = p.after("The AI service refused the request."), true
		if status == http.StatusForbidden {
			fault.Code = CodeUnauthorized
		}
	}
	return fault
}

const tooLong = "The message is too long for the model."
