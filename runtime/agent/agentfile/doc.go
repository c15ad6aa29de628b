// Package agentfile reads the file that lists a server's agents. docs/agents.md has the format.
package agentfile
