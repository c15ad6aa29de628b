// Package control lets a command read a store whose directory a server has locked.
//
// The command asks for a checkpoint, through a Unix socket in that directory. Each connection
// is lent one. It is on the same disk, so it is mostly hard links, and it is removed when
// the connection ends, so a command that is killed leaves no copy of the data.
package control
