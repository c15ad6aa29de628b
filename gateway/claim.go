package gateway

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
)

const (
	// claimBytes bounds a claim's body, which is read before its ticket is checked. A call's id may hold a signature.
	claimBytes = 64 << 10
	// claimIDBytes bounds a claimId, which is stored with the run's state.
	claimIDBytes = 128
)

// serveClaim serves an agent. Its credential is a ticket, so it spends no user's quota.
func (g *Gateway) serveClaim(w http.ResponseWriter, r *http.Request) {
	var claim struct {
		Call    string `json:"call"`
		ClaimID string `json:"claimId"`
	}
	scheme, ticket, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	body, err := io.ReadAll(io.LimitReader(r.Body, claimBytes+1))
	switch {
	case !strings.EqualFold(scheme, "Bearer"):
		g.writeError(w, protocol.Errorf(protocol.Unauthorized, "a claim needs its ticket as the Bearer token"))
	case len(body) > claimBytes:
		g.writeError(w, protocol.Errorf(protocol.TooLarge, "the body is over the limit of %d bytes", claimBytes))
	case err != nil || json.Unmarshal(body, &claim) != nil || claim.Call == "" || len(claim.ClaimID) > claimIDBytes:
		g.writeError(w, protocol.Errorf(protocol.BadFrame,
			"the body must be a JSON object with the strings call and, optionally, claimId of up to %d bytes", claimIDBytes))
	default:
		g.writeAnswer(w, http.StatusOK, g.rt.Claim(r.Context(), strings.TrimSpace(ticket), claim.Call, claim.ClaimID))
	}
}
