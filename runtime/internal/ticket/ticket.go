package ticket

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Ticket names an attempt, as session.random.signature. The session lets any instance find
// the attempt, and the hash in its state is what grants a claim. The signature only tells
// the ticket of an attempt that is over from a wrong one.
type Ticket string

var encoding = base64.RawURLEncoding

// New makes a random ticket for an attempt in a session with that thread.
func New(key store.Key, thread string) Ticket {
	body := encoding.EncodeToString([]byte(key.ID+"/"+key.Space)) + "." + rand.Text()
	return Ticket(body + "." + sign(body, thread))
}

func sign(body, thread string) string {
	mac := hmac.New(sha256.New, []byte(thread))
	mac.Write([]byte(body))
	return encoding.EncodeToString(mac.Sum(nil)[:16])
}

// Session gives the session that the ticket names, if that is one which a store can be asked for.
func (t Ticket) Session() (key store.Key, ok bool) {
	encoded, _, signed := strings.Cut(string(t), ".")
	name, err := encoding.DecodeString(encoded)
	key.ID, key.Space, _ = strings.Cut(string(name), "/")
	storable := key.Space != "" && utf8.ValidString(key.Space) && !strings.Contains(key.Space, "\x00")
	return key, signed && err == nil && storable && protocol.ValidID(key.ID)
}

// SignedWith reports whether the ticket was made for that thread.
func (t Ticket) SignedWith(thread string) bool {
	at := strings.LastIndexByte(string(t), '.')
	return thread != "" && hmac.Equal([]byte(t[at+1:]), []byte(sign(string(t[:at]), thread)))
}

// Hash is what the session's state keeps of the ticket.
func (t Ticket) Hash() string {
	sum := sha256.Sum256([]byte(t))
	return encoding.EncodeToString(sum[:])
}
