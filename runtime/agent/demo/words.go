package demo

import "github.com/holdfast-gateway/holdfast/protocol"

// What the agent says. It follows from the prompt, so a test can check each answer to the byte.
const (
	// AnswerStart and AnswerEnd make the one message that answers any plain prompt.
	AnswerStart = "Let me read the notes. "
	AnswerEnd   = "They say that this answer survives a closed tab, a flapping network and a killed server."
	// ApproveStart is the first message of /approve. [ApproveEnd] gives the second.
	ApproveStart = "I would like to write a file."
	// PlanResearch is what the sub-agent of /plan says. PlanReasoning and PlanAnswer make its reply.
	PlanResearch  = "The notes make three promises."
	PlanReasoning = "One line will do."
	PlanAnswer    = "Runs outlive tabs, networks and servers."
	// FailStart is as far as /fail comes.
	FailStart = "This answer is about to "
)

// ApproveEnd gives the last message of /approve, after a call that ended with that status.
func ApproveEnd(status string) string {
	if status == protocol.Completed {
		return "I wrote the file."
	}
	return "The call's status is " + status + ", so I will leave it there."
}
