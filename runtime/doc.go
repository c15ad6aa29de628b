// Package runtime owns sessions and their runs. It applies commands, executes an
// [Agent] and its tools, commits every event to a [Store] before anyone sees it,
// and serves the log through cursors. It knows no transport.
//
// docs/architecture.md follows a prompt through it.
package runtime
