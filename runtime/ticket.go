package runtime

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
)

var errTicket = &protocol.Error{Code: protocol.Unauthorized, Message: "the Bearer token must be the Holdfast-Ticket header of the agent's request"}

// ticket names an attempt, as session.random.signature. The session lets any instance find
// the attempt, and the hash in its state is what grants a claim. The signature only tells
// the ticket of an attempt that is over from a wrong one.
type ticket string

var ticketEncoding = base64.RawURLEncoding

func newTicket(key Key, thread string) ticket {
	body := ticketEncoding.EncodeToString([]byte(key.ID+"/"+key.Space)) + "." + rand.Text()
	return ticket(body + "." + signTicket(body, thread))
}

func signTicket(body, thread string) string {
	mac := hmac.New(sha256.New, []byte(thread))
	mac.Write([]byte(body))
	return ticketEncoding.EncodeToString(mac.Sum(nil)[:16])
}

// session gives the session that the ticket names, if that is one which a store can be asked for.
func (t ticket) session() (key Key, ok bool) {
	encoded, _, signed := strings.Cut(string(t), ".")
	name, err := ticketEncoding.DecodeString(encoded)
	key.ID, key.Space, _ = strings.Cut(string(name), "/")
	storable := key.Space != "" && utf8.ValidString(key.Space) && !strings.Contains(key.Space, "\x00")
	return key, signed && err == nil && storable && protocol.ValidID(key.ID)
}

func (t ticket) signedWith(thread string) bool {
	at := strings.LastIndexByte(string(t), '.')
	return thread != "" && hmac.Equal([]byte(t[at+1:]), []byte(signTicket(string(t[:at]), thread)))
}

func (t ticket) hash() string {
	sum := sha256.Sum256([]byte(t))
	return ticketEncoding.EncodeToString(sum[:])
}
