// Package testbed runs programs on AMD's real HIP and HSA libraries without a GPU, for tests and the demo.
//
// The libraries run on simgpu, a preloaded simulator of the kernel driver and the copy engines.
// The workloads log their calls, so a test can compare a recording with the expected calls.
package testbed

import (
	"os"
	"path/filepath"
)

// initialDir is the working directory at process start. A test may change the working directory later.
var initialDir = Must(os.Getwd())

// RepositoryRoot returns the absolute path of the repository's root directory.
func RepositoryRoot() string {
	for dir := initialDir; dir != "/"; dir = filepath.Dir(dir) {
		if pathExists(filepath.Join(dir, "go.mod")) {
			return dir
		}
	}
	panic("find the repository root: no go.mod in " + initialDir + " or its ancestors")
}
