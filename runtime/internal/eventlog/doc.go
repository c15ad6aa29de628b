// Package eventlog knows the bytes of events: lines of JSON, the layout of a delta,
// blocks with their checksums and compression, and the recent events in memory.
//
// It calls no store, and knows nothing of runs.
package eventlog
