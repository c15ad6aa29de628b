// Package agent holds the settings of the agents that call an upstream over HTTP.
// The agents themselves are its subpackages openai, anthropic, agui and aisdk.
package agent

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/rs/zerolog"
)

// Config sets up an agent. A zero field takes its default. No agent reads the environment.
type Config struct {
	// URL is where the upstream listens. It is required.
	URL string
	// Key authenticates to the upstream, and is removed from each error message.
	Key string
	// Headers go with each request, and their values are removed from each error message.
	Headers map[string]string
	// Model is required, except by agui and aisdk.
	Model string
	// System is the system prompt.
	System string
	// Params is a JSON object of further fields for each request. A null removes
	// a field that the agent would send by default.
	Params json.RawMessage
	// ContextTokens bounds the estimated size of a request. The default is 128,000.
	ContextTokens int
	// IdleTimeout ends an attempt that gets nothing but keep-alives for this long.
	// The default is 5 minutes.
	IdleTimeout time.Duration
	// Attempts bounds the tries of a request that fails for a passing reason. The default is 4.
	Attempts int
	// RetryDelay is the wait before the second try. It doubles, with jitter. The default is a second.
	RetryDelay time.Duration
	// Repeatable lets agui and aisdk post a conversation again after a request was cut. Set it
	// if each of the agent's tools is safe to repeat, or claims its call first.
	Repeatable bool
	// Wait is how long a repeatable agent that is not there is waited for. Those tries do
	// not count as Attempts. The default is 2 minutes.
	Wait time.Duration
	// Transport carries each request. The default is a [NewTransport]. One that does not
	// wrap such a transport costs more CPU under load.
	Transport http.RoundTripper
	// Log hears of retries. The default logs nothing.
	Log zerolog.Logger
}
