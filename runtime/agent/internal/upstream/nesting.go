package upstream

// Nesting follows the braces of JSON that comes in pieces. The zero value is ready.
type Nesting struct {
	depth             int
	inString, escaped bool
}

// Add reports whether no object is open after piece.
func (n *Nesting) Add(piece string) bool {
	for i := range len(piece) {
		switch c := piece[i]; {
		case n.escaped:
			n.escaped = false
		case n.inString:
			n.inString, n.escaped = c != '"', c == '\\'
		case c == '"':
			n.inString = true
		case c == '{':
			n.depth++
		case c == '}':
			n.depth--
		}
	}
	return n.depth == 0 && !n.inString
}
