package client

// CutToken takes one token of the demo agent's /stream off the front of text: its
// index, and the Unix microsecond at which it was due. It does not allocate.
func CutToken[T string | []byte](text T) (index, due int64, rest T, ok bool) {
	index, rest, ok = cutNumber(text, '@')
	if ok {
		due, rest, ok = cutNumber(rest, ' ')
	}
	if !ok {
		return 0, 0, text, false
	}
	return index, due, rest, true
}

func cutNumber[T string | []byte](text T, end byte) (n int64, rest T, ok bool) {
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 {
			return n, text[i+1:], i > 0 && text[i] == end
		}
		n = n*10 + int64(digit)
	}
	return 0, text, false
}
