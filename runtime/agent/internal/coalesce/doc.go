// Package coalesce lets one system call fetch many tokens of an HTTP response. A reader that has
// taken all that came pauses before its next read, and meanwhile the kernel wakes nobody for it.
//
// It imports nothing of ours.
package coalesce
