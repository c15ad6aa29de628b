// Package archive copies sessions out of a store and into one: export, import, forks,
// and the ending of a copy's unfinished runs. docs/storage.md gives the format.
//
// It works on a store directly, needs no runtime, and executes no agent or tool. Programs call it
// through the functions of the same names in package runtime, which have their contracts.
package archive
