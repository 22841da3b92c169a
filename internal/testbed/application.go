package testbed

import (
	"path/filepath"
	"testing"
)

// ApplicationLibDir returns the library directory of the applications that `make test` unpacks from Debian sid.
func ApplicationLibDir() string {
	return filepath.Join(RepositoryRoot(), ".build", "applications", "lib")
}

// RequireROCTx returns the path of Debian's libroctx64, which is among the applications' libraries and needs only glibc.
func RequireROCTx(t testing.TB) string {
	t.Helper()
	SkipInShortMode(t, "libroctx64")
	path := filepath.Join(ApplicationLibDir(), "libroctx64.so.4")
	if !pathExists(path) {
		SkipMissingDependency(t, "%s does not exist: run `make test`", path)
	}
	return path
}

// NewApplication returns a workload that runs the unpacked program name, on the ROCm and glibc that it links.
// The program writes no call log, so [Workload.ReadCalls] is empty, and it ignores [PauseAt].
func NewApplication(t testing.TB, name string, options ...Option) *Workload {
	t.Helper()
	SkipInShortMode(t, "the unpacked applications")
	libDir := ApplicationLibDir()
	path := filepath.Join(libDir, "..", "bin", name)
	if !pathExists(path) {
		SkipMissingDependency(t, "%s does not exist: run `make test`", path)
	}
	// llama.cpp's RUNPATH is absolute, so its subdirectory must be in the search path.
	release := Release{LibDir: filepath.Join(libDir, "llama"), loader: filepath.Join(libDir, "ld-linux-x86-64.so.2")}
	return release.NewProgram(t, path, options...)
}
