package protocol

// Limits are the bounds that a server announces in its hello frame.
type Limits struct {
	PromptBytes       int `json:"promptBytes"`
	ContextBytes      int `json:"contextBytes"`
	FrameBytes        int `json:"frameBytes"`
	FileBytes         int `json:"fileBytes"`
	ToolOutputBytes   int `json:"toolOutputBytes"`
	QueuedPrompts     int `json:"queuedPrompts"`
	SessionsPerSocket int `json:"sessionsPerSocket"`
	JSONDepth         int `json:"jsonDepth"`
}

// DefaultLimits returns limits that lie above what real users bring.
func DefaultLimits() Limits {
	return Limits{
		PromptBytes:       1 << 20,  // about 250,000 tokens
		ContextBytes:      1 << 20,  // a page's state, or a pasted document
		FrameBytes:        8 << 20,  // a prompt with each byte escaped sixfold, and its context
		FileBytes:         20 << 20, // a phone's photo, or a long scanned document
		ToolOutputBytes:   1 << 20,  // more would not fit a model's context
		QueuedPrompts:     32,       // more than a person types during one answer
		SessionsPerSocket: 1000,     // a dashboard, or a backend that relays
		JSONDepth:         64,       // deeper values overflow other programs' parsers
	}
}

// Bounds that are the same on every server.
const (
	// AnonymousFrameBytes bounds a frame before authentication: room for one token.
	AnonymousFrameBytes = 16 << 10
	// EventsFrameBytes bounds a frame of events, unless it holds just one.
	EventsFrameBytes = 256 << 10
	// ValueBytes bounds an approval's value and its reason, which are the answer to a form, and a prompt's metadata.
	ValueBytes = 64 << 10
	// TitleBytes bounds a session's title, which is stored with each change of its state.
	TitleBytes = 512
	// MaxRuns bounds a window and a page of history.
	MaxRuns = 1000
	// HistoryRuns is the size of a page of history that names none.
	HistoryRuns = 20

	idBytes = 128
	maxSeq  = 1<<53 - 1 // JavaScript's largest exact integer
)

// IDRule says in words what [ValidID] accepts.
const IDRule = `a string of 1 to 128 of A-Z a-z 0-9 . _ : @ -, and not "." or ".."`

// ValidID reports whether id can name a session, a run or an approval. Such an
// id needs no escaping in JSON or in a URL's path.
func ValidID(id string) bool {
	if id == "" || len(id) > idBytes || id == "." || id == ".." {
		return false
	}
	for _, c := range []byte(id) {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9':
		case c == '.', c == '_', c == ':', c == '@', c == '-':
		default:
			return false
		}
	}
	return true
}
