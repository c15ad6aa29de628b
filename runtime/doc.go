// Package runtime owns sessions and their runs. It applies commands, executes an
// [Agent] and its tools, commits every event to a [Store] before anyone sees it,
// and serves the log through cursors.
//
// This package is the live part: sessions in memory, the committer, executions and
// cursors, which share each session's mutex. It knows no transport, and no
// particular store or agent. docs/architecture.md follows a prompt through it, and
// maps the packages below it.
package runtime
