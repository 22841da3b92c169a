package testbed

import (
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// RequireRCCL returns the path of Debian's librccl, which is built for [NewestRelease].
func RequireRCCL(t testing.TB) string {
	t.Helper()
	SkipInShortMode(t, "RCCL")
	path := filepath.Join(RepositoryRoot(), ".build", "rccl", "lib", "librccl.so")
	if !pathExists(path) {
		SkipMissingDependency(t, "%s does not exist: run `make test`", path)
	}
	return path
}

// NewRCCLProgram returns a workload that runs the C program source, linked with RCCL and compiled with -DWITH_RCCL. The program
// must first call enter_network_namespace, which needs root.
func (r Release) NewRCCLProgram(t testing.TB, source string, options ...Option) *Workload {
	t.Helper()
	RequireRoot(t)
	library := RequireRCCL(t)
	libraryDirectory := filepath.Dir(library)
	program := r.Build(t, source, "-DWITH_RCCL", "-isystem", filepath.Join(libraryDirectory, "..", "include"), library)
	searchPath := strings.Join([]string{r.LibDir, filepath.Dir(r.loader), libraryDirectory}, ":")
	return r.NewProgram(t, program, append([]Option{
		WithEnv("LD_LIBRARY_PATH="+searchPath, "NCCL_SOCKET_IFNAME=lo"), WithWorkItemDuration(time.Nanosecond),
	}, options...)...)
}

// NewRCCLWorkload returns the workload workloads/rccl/collectives.c, on [NewestRelease].
func NewRCCLWorkload(t testing.TB, options ...Option) *Workload {
	t.Helper()
	return NewestRelease(t).NewRCCLProgram(t, globSources("workloads/rccl/collectives.c")[0], options...)
}
