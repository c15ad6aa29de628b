package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

const (
	// claimBytes bounds a claim's body, which is read before its ticket is checked. A call's id may hold a signature.
	claimBytes = 64 << 10
	// claimIDBytes bounds a claimId, which is stored with the run's state.
	claimIDBytes = 128
	// batchClaims bounds the claims of one request, and batchWait how long one of them holds up the others.
	batchClaims = 32
	batchWait   = 250 * time.Millisecond
)

type agentClaim struct {
	Call    string `json:"call"`
	ClaimID string `json:"claimId"`
}

func (c agentClaim) valid() bool { return c.Call != "" && len(c.ClaimID) <= claimIDBytes }

// serveClaim serves an agent. Its credential is a ticket, so it spends no user's quota.
func (g *Gateway) serveClaim(w http.ResponseWriter, r *http.Request) {
	var claim agentClaim
	scheme, ticket, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	body, err := io.ReadAll(io.LimitReader(r.Body, claimBytes+1))
	switch {
	case len(body) > claimBytes:
		g.writeError(w, protocol.Errorf(protocol.TooLarge, "the body is over the limit of %d bytes", claimBytes))
	case bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")):
		g.serveClaims(w, r, body)
	case !strings.EqualFold(scheme, "Bearer"):
		g.writeError(w, protocol.Errorf(protocol.Unauthorized, "a claim needs its ticket as the Bearer token"))
	case err != nil || json.Unmarshal(body, &claim) != nil || !claim.valid():
		g.writeError(w, protocol.Errorf(protocol.BadFrame,
			"the body must be a JSON object with the strings call and, optionally, claimId of up to %d bytes", claimIDBytes))
	default:
		g.writeAnswer(w, http.StatusOK, g.rt.Claim(r.Context(), strings.TrimSpace(ticket), claim.Call, claim.ClaimID))
	}
}

// batchedClaim must have a claimId, since it is asked again alone unless it is granted in time.
type batchedClaim struct {
	agentClaim
	Ticket string `json:"ticket"`
}

// serveClaims says of each claim in a batch whether it was granted.
func (g *Gateway) serveClaims(w http.ResponseWriter, r *http.Request, body []byte) {
	var claims []batchedClaim
	invalid := func(c batchedClaim) bool { return !c.valid() || c.ClaimID == "" }
	if json.Unmarshal(body, &claims) != nil || len(claims) > batchClaims || slices.ContainsFunc(claims, invalid) {
		g.writeError(w, protocol.Errorf(protocol.BadFrame,
			"a batch must be up to %d objects with the strings ticket, call, and claimId of up to %d bytes", batchClaims, claimIDBytes))
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), batchWait)
	defer cancel()
	granted := make([]bool, len(claims))
	var group sync.WaitGroup
	for i, c := range claims {
		group.Go(func() {
			answer := g.rt.Claim(ctx, c.Ticket, c.Call, c.ClaimID)
			granted[i] = answer.Error == nil && *answer.Granted
		})
	}
	group.Wait()
	writeJSON(w, http.StatusOK, granted)
}
