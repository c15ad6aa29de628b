package upstream

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// APIError is an error in a vendor's own form, as its SDK reads it. Any field may be empty.
type APIError struct{ Type, Code, Param, Message string }

// problem is all that an error's body says.
type problem struct {
	APIError
	body string
	// number is an HTTP status that stands in the body.
	number int
	wait   time.Duration
}

// problem reads a body with the vendor's SDK, and then looks where other servers put the same things.
func (e *Endpoint) problem(body string) problem {
	p := problem{body: strings.TrimSpace(body)}
	if !Valid(body) {
		return p
	}
	root := gjson.Parse(body)
	if root.IsArray() {
		root = root.Get("0")
	}
	if e.ReadError != nil {
		p.APIError = e.ReadError(root)
	}
	first := func(paths ...string) string {
		for _, path := range paths {
			if text := root.Get(path).Str; text != "" {
				return text
			}
		}
		return ""
	}
	p.Message = cmp.Or(p.Message, first("error.message", "error", "message", "Message", "detail", "detail.0.msg", "msg", "choices.0.error.message", "errors.0.message"))
	// Pydantic, alone or in FastAPI, names a field by its path.
	var field []string
	for _, step := range append(root.Get("loc").Array(), root.Get("detail.0.loc").Array()...) {
		field = append(field, step.String())
	}
	if field != nil {
		p.Message += " (" + strings.Join(field, ".") + ")"
	}
	p.Code = cmp.Or(p.Code, first("code", "error.status"))
	for _, path := range []string{"error.code", "error.status", "code", "status", "choices.0.error.code"} {
		if status := root.Get(path).Int(); p.number == 0 && status >= 400 && status <= 599 {
			p.number = int(status)
		}
	}
	if delay, err := time.ParseDuration(first("error.details.#.retryDelay|0")); err == nil {
		p.wait = delay
	}
	// A router passes on its provider's error, as an object or as text.
	if raw := root.Get("error.metadata.raw").String(); raw != "" && len(raw) <= errorBytes {
		inner := e.problem(raw)
		if !Valid(raw) && !strings.HasPrefix(inner.body, "<") {
			inner.Message = inner.body
		}
		p.APIError = APIError{cmp.Or(inner.Type, p.Type), cmp.Or(inner.Code, p.Code), cmp.Or(inner.Param, p.Param), cmp.Or(inner.Message, p.Message)}
		p.wait = cmp.Or(p.wait, inner.wait)
	}
	return p
}

// statuses gives what the vendors' codes and types stand for inside a stream, which has no status of its own.
var statuses = map[string]int{
	"invalid_request_error": 400, "invalid_prompt": 400, "context_length_exceeded": 400, "content_filter": 400,
	"authentication_error": 401, "billing_error": 402, "permission_error": 403, "not_found_error": 404, "request_too_large": 413,
	"rate_limit_error": 429, "rate_limit_exceeded": 429, "too_many_requests": 429,
	"server_error": 503, "api_error": 503, "overloaded_error": 503, "timeout_error": 504,
}

func (p problem) status() int { return cmp.Or(p.number, statuses[p.Code], statuses[p.Type]) }

func (p problem) quotaSpent() bool {
	return p.Code == "insufficient_quota" || p.Type == "insufficient_quota"
}

// exceedsRate reports a request that is larger than a whole minute's allowance, and so never passes.
func (p problem) exceedsRate() bool { return p.says("request too large") }

// saysTooLong is a hint. An overflow in other words is cured as any refusal is, only with more requests.
func (p problem) saysTooLong() bool {
	return p.says("context_length", "context length", "context window", "context size", "context limit", "prompt is too long",
		"input is too long", "prompt too long", "maximum prompt length", "maximum model length",
		"exceeds the maximum number of tokens", "exceeded model token limit")
}

func (p problem) says(phrases ...string) bool {
	body := strings.ToLower(p.body)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(body, phrase) })
}

// describe gives the operator the upstream's words, or else its body.
func (p problem) describe() string {
	if strings.HasPrefix(p.body, "<") {
		return "(a web page)"
	}
	return cmp.Or(p.words(), p.body, "(nothing)")
}

func (p problem) words() string {
	if p.Param != "" && !strings.Contains(p.Message, p.Param) {
		return p.Message + " (" + p.Param + ")"
	}
	return p.Message
}

var addresses = regexp.MustCompile(`\b[a-z]+://\S*[^\s.,;)'"]|\b(\d{1,3}\.){3}\d{1,3}(:\d+)?|\b[a-z][\w.-]*:\d{4,5}\b|\borg[-_]\w{8,}`)

// after gives users a cause, and after it the upstream's words without addresses and account ids.
func (p problem) after(cause string) string {
	if p.words() == "" {
		return cause
	}
	return cause + saidMark + addresses.ReplaceAllString(p.words(), "[…]")
}

func headerWait(header http.Header) time.Duration {
	for _, form := range []struct {
		name string
		unit time.Duration
	}{{"Retry-After-Ms", time.Millisecond}, {"Retry-After", time.Second}} {
		if n, err := strconv.ParseFloat(header.Get(form.name), 64); err == nil && n > 0 {
			return time.Duration(min(n*float64(form.unit), float64(24*time.Hour)))
		}
	}
	if when, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return time.Until(when)
	}
	return 0
}
