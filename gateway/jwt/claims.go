package jwt

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	gojwt "github.com/golang-jwt/jwt/v5"
	"github.com/holdfast-gateway/holdfast/gateway"
)

const (
	grantClaim = "holdfast"
	// lastExp is the end of the year 9999. A later exp is in milliseconds, and would never come.
	lastExp = 253402300799
)

// principalOf reads the claims of a token whose signature holds. A grant that is
// not understood is refused, since ignoring it would give more than was meant.
func principalOf(claims gojwt.MapClaims) (*gateway.Principal, error) {
	var who gateway.Principal
	who.Sub, _ = claims["sub"].(string)
	if who.Sub == "" {
		return nil, errors.New("the token needs sub, a string")
	}
	exp, _ := claims["exp"].(float64)
	if exp > lastExp {
		return nil, errors.New("the token's exp must be in seconds")
	}
	who.Expires = time.UnixMilli(int64(exp * 1000))
	if !time.Now().Before(who.Expires) {
		return nil, gojwt.ErrTokenExpired
	}
	claim, given := claims[grantClaim]
	grant, ok := claim.(map[string]any)
	if given && claim != nil && !ok {
		return nil, errors.New("the token's holdfast claim must be an object")
	}
	for name, value := range grant {
		if value == nil {
			continue
		}
		if understood := applyGrant(&who, name, value); !understood {
			return nil, fmt.Errorf(`the token's holdfast claim has a bad field %.40q; it takes space (a string), sessions (a list of ids) and access ("read", "write" or "admin")`, name)
		}
	}
	// JSON decoding turns all broken text into this one character, which would make two users one.
	if strings.ContainsRune(who.Sub+who.Space, utf8.RuneError) {
		return nil, errors.New("the token's sub and space must be valid Unicode, without U+FFFD")
	}
	return &who, nil
}

func applyGrant(who *gateway.Principal, name string, value any) (ok bool) {
	switch name {
	case "space":
		who.Space, ok = value.(string)
	case "access":
		who.ReadOnly, who.Admin = value == "read", value == "admin"
		ok = who.ReadOnly || who.Admin || value == "write"
	case "sessions":
		var list []any
		list, ok = value.([]any)
		who.Sessions = make([]string, len(list))
		for i := 0; ok && i < len(list); i++ {
			who.Sessions[i], ok = list[i].(string)
		}
	}
	return ok
}

func claimsOf(who gateway.Principal) gojwt.MapClaims {
	claims := gojwt.MapClaims{"sub": who.Sub, "iat": time.Now().Unix(), "exp": who.Expires.Unix()}
	grant := map[string]any{}
	if who.Space != "" {
		grant["space"] = who.Space
	}
	if who.Sessions != nil {
		grant["sessions"] = who.Sessions
	}
	if who.ReadOnly {
		grant["access"] = "read"
	} else if who.Admin {
		grant["access"] = "admin"
	}
	if len(grant) > 0 {
		claims[grantClaim] = grant
	}
	return claims
}
