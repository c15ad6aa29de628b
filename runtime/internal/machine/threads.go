package machine

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"

	"github.com/google/uuid"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// ThreadOf gives the thread of a session that begins with that log.
func ThreadOf(log store.LogID) string {
	sum := sha256.Sum256(log[:])
	return hex.EncodeToString(sum[:16])
}

// ThreadID is the id by which an upstream knows one of a session's threads. Some accept only a UUID.
func ThreadID(thread string, number int) string {
	if number > 0 {
		thread += "/" + strconv.Itoa(number)
	}
	return uuid.NewSHA1(uuid.Nil, []byte(thread)).String()
}

// ThreadIDs gives each id by which an upstream may know the session, the oldest first.
func (st *State) ThreadIDs() (ids []string) {
	for number := 0; st.Thread != "" && number <= st.ThreadNumber; number++ {
		ids = append(ids, ThreadID(st.Thread, number))
	}
	return ids
}
