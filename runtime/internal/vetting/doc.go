// Package vetting holds each prompt back while the hook is asked about it, off the committer.
// A session's prompts stand in a line, and so keep their order. A cancel that names one of
// them waits behind it. No other command waits.
package vetting
