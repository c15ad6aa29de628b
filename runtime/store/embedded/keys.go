package embedded

import (
	"encoding/binary"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// The first byte of a key says what it holds. A number takes eight bytes and a
// name is escaped and terminated, so that both sort as their values do.
const (
	tagLabel  = 'L' // label, space or "" for all, updated, space, id → nothing
	tagLabels = 'M' // space, id → updated, labels
	tagIndex  = 'i' // index, time, space, id → nothing
	tagList   = 'l' // space, updated, id → nothing
	tagRecord = 'r' // space, id → record
	tagSweep  = 's' // time, term, log → the key of a record
	tagLog    = 'z' // log, then one of:

	tagBlock = 'b' // last → block
	tagEntry = 'e' // name → entry
)

const (
	numberBytes = 8
	logKeyBytes = 1 + len(store.LogID{})
	afterAll    = 0xff // follows each byte that can come after a tag or a log
)

func appendNumber(b []byte, n int64) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(n)^1<<63)
}

func number(b []byte) int64 { return int64(binary.BigEndian.Uint64(b) ^ 1<<63) }

// A name ends with a NUL and nameEnd; a NUL within it is followed by nameNUL.
const (
	nameEnd = "\x00\x01"
	nameNUL = "\x00\xff"
)

func appendName(b []byte, name string) []byte {
	return append(append(b, strings.ReplaceAll(name, "\x00", nameNUL)...), nameEnd...)
}

func cutName(s string) (name, rest string) {
	name, rest, _ = strings.Cut(s, nameEnd)
	return strings.ReplaceAll(name, nameNUL, "\x00"), rest
}

func appendSession(b []byte, k store.Key) []byte { return appendName(appendName(b, k.Space), k.ID) }

func session(b []byte) store.Key {
	space, rest := cutName(string(b))
	id, _ := cutName(rest)
	return store.Key{Space: space, ID: id}
}

func recordKey(b []byte, k store.Key) []byte { return appendSession(append(b, tagRecord), k) }

func listPrefix(b []byte, space string) []byte { return appendName(append(b, tagList), space) }

func listKey(b []byte, k store.Key, updated int64) []byte {
	return appendName(appendNumber(listPrefix(b, k.Space), updated), k.ID)
}

func indexPrefix(b []byte, index store.Index, time int64) []byte {
	return appendNumber(append(b, tagIndex, byte(index)), time)
}

func logKey(b []byte, log store.LogID, tag byte) []byte {
	return append(append(append(b, tagLog), log[:]...), tag)
}

func blockKey(b []byte, log store.LogID, last int64) []byte {
	return appendNumber(logKey(b, log, tagBlock), last)
}

func entryKey(b []byte, log store.LogID, name string) []byte {
	return append(logKey(b, log, tagEntry), name...)
}

// successor gives the first key after all that start with prefix, whose last byte is not 0xff.
func successor(prefix []byte) []byte {
	next := append([]byte(nil), prefix...)
	next[len(next)-1]++
	return next
}
