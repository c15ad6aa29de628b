// Package jsonfile reads the JSON files that operators write, as editors save them: with comments,
// trailing commas, a byte-order mark, and ${NAME} for variables. No error quotes a value, which may be a key.
package jsonfile
