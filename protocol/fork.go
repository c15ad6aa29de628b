package protocol

// ForkPoint names the last run that a fork keeps. The zero value names the session's newest.
type ForkPoint struct {
	RunID string `json:"runId,omitempty"`
	// Before, in place of RunID, names the last run that started below that seq.
	Before int64 `json:"before,omitempty"`
}

// Fork validates the members as the body of a fork, and gives the new session's id.
func (m Members) Fork() (sessionID string, at ForkPoint, err *Error) {
	for name, raw := range m {
		switch v := (field{name, raw}); {
		case !m.has(name):
		case name == "sessionId":
			sessionID, err = v.id()
		case name == "runId":
			at.RunID, err = v.id()
		case name == "before":
			var before *int64
			if before, err = v.integer(1, maxSeq); err == nil {
				at.Before = *before
			}
		default:
			err = Errorf(BadFrame, "unknown field %.40q; a fork takes sessionId, runId, before", name)
		}
		if err != nil {
			return "", at, err
		}
	}
	switch {
	case sessionID == "":
		err = Errorf(BadFrame, "a fork needs sessionId, the id of the new session")
	case at.RunID != "" && at.Before != 0:
		err = Errorf(BadFrame, "a fork takes runId or before, not both")
	}
	return sessionID, at, err
}
