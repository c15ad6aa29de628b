//go:build linux

package main

import (
	"errors"
	"fmt"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
)

// host stands in for a test, so that the benchmark starts PostgreSQL as the tests do.
type host struct {
	testing.TB
	server *server
}

// failure carries a host's error up to hosted.
type failure struct{ error }

func (h host) Helper()                           {}
func (h host) Failed() bool                      { return false }
func (h host) Cleanup(f func())                  { h.server.stops = append(h.server.stops, f) }
func (h host) Fatal(args ...any)                 { panic(failure{errors.New(fmt.Sprint(args...))}) }
func (h host) Fatalf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }
func (h host) Skipf(format string, args ...any)  { h.Fatalf(format, args...) }

// hosted gives what f gives, or the error that would have failed a test.
func (s *server) hosted(f func(testing.TB) string) (result string, err error) {
	defer func() {
		if r := recover(); r != nil {
			failed, ok := r.(failure)
			if !ok {
				panic(r)
			}
			err = failed.error
		}
	}()
	return f(host{server: s}), nil
}

// postgres starts a server with its default settings and any others, and gives a database's URL.
func (s *server) postgres(settings []string) (string, error) {
	return s.hosted(func(t testing.TB) string { return pgtest.Start(t, settings...).Database(t) })
}

func (s *server) query(sql string) (string, error) {
	return s.hosted(func(t testing.TB) string { return pgtest.Query(t, s.store, sql) })
}
