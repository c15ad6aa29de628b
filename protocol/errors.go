package protocol

import "fmt"

// Code names a kind of refusal.
type Code string

// The error codes.
const (
	BadFrame           Code = "bad_frame"
	UnsupportedVersion Code = "unsupported_version"
	Unauthorized       Code = "unauthorized"
	Forbidden          Code = "forbidden"
	NotFound           Code = "not_found"
	Busy               Code = "busy"
	Conflict           Code = "conflict"
	TooLarge           Code = "too_large"
	Refused            Code = "refused"
	RateLimited        Code = "rate_limited"
	Unavailable        Code = "unavailable"
	Internal           Code = "internal"
)

// Error is a refusal that is safe to show to the client.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Reason is the hook's own code, in an error that is [Refused].
	Reason string `json:"reason,omitempty"`
	// Retry says whether the same frame may succeed later.
	Retry bool `json:"retry"`
}

// Errorf makes an [Error] whose Retry follows from its code.
func Errorf(code Code, format string, args ...any) *Error {
	retry := code == Busy || code == RateLimited || code == Unavailable || code == Unauthorized
	return &Error{Code: code, Message: fmt.Sprintf(format, args...), Retry: retry}
}

// Error gives the code and the message.
func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }
