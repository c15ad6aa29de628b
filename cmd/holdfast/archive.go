package main

import (
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/rs/zerolog"
)

type archiveCmds struct{}

func serveControl(storeFlag, runtime.Store, zerolog.Logger) (stop func(), err error) {
	return func() {}, nil
}
