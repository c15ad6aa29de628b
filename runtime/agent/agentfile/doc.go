// Package agentfile reads the file that lists a server's agents. docs/backend.md has the format.
package agentfile
