package jwt

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	gojwt "github.com/golang-jwt/jwt/v5"
)

// checkRequired refuses a provider's token that was not made for this application's users.
func (v *Verifier) checkRequired(claims gojwt.MapClaims) error {
	names := slices.Sorted(maps.Keys(v.cfg.Claims))
	// Whoever opens the application's page can get an anonymous token, with the same audience as a user's.
	if slices.Contains(valuesOf(claims["is_anonymous"]), "true") {
		names = append(names, "is_anonymous")
	}
	// With no audience, only these tell this application from the others that share its issuer.
	for _, name := range []string{"client_id", "azp"} {
		if v.cfg.Audience == NoAudience && len(valuesOf(claims[name])) > 0 {
			names = append(names, name)
		}
	}
	for _, name := range names {
		values := valuesOf(claims[name])
		if len(values) == 0 {
			v.rareLog.Warn().Str("claim", name).Msg("refused a token that lacks a claim of --jwt-claim")
			return fmt.Errorf("the token lacks the claim %s, which this server requires", name)
		}
		if !slices.ContainsFunc(values, func(value string) bool { return slices.Contains(v.cfg.Claims[name], value) }) {
			v.rareLog.Warn().Str("claim", name).Str("flag", fmt.Sprintf("--jwt-claim %s=%.200s", name, values[0])).
				Msg("refused a token for its claim; if such tokens are your users', add this flag, and one for each other value that they have")
			return fmt.Errorf("this server does not accept the token's %s", name)
		}
	}
	return nil
}

// valuesOf gives a claim as text: a string as it is, each element of a list, and anything else as JSON.
func valuesOf(claim any) (values []string) {
	switch claim := claim.(type) {
	case nil:
	case string:
		if claim != "" {
			values = append(values, claim)
		}
	case []any:
		for _, element := range claim {
			values = append(values, valuesOf(element)...)
		}
	default:
		text, _ := json.Marshal(claim) // it came from JSON
		values = append(values, string(text))
	}
	return values
}
