package main

import (
	"cmp"
	"fmt"
	goruntime "runtime"
	"runtime/debug"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

type versionCmd struct{}

func (versionCmd) Run() error {
	_, err := fmt.Printf("holdfast %s (protocol %d, format %d, %s, %s/%s)\n",
		version(), protocol.Version, runtime.Format, goruntime.Version(), goruntime.GOOS, goruntime.GOARCH)
	return err
}

// version is what the Go toolchain stamped: a tag, or a pseudo-version that names the commit.
func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "(devel)"
	}
	return cmp.Or(info.Main.Version, "(devel)")
}
