package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// SkipInShortMode skips the test under `go test -short`, even if its dependency is available. Call it before using
// root, ROCm, a guest, a browser or a downloaded file; dependency names that in the skip message.
func SkipInShortMode(t testing.TB, dependency string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("short mode: the test requires %s", dependency)
	}
}

// SkipMissingDependency skips a test whose dependency is unavailable, with the message given by format and args.
// If $CI is set, it fails the test instead, since a skip would go unnoticed. Short mode always skips.
func SkipMissingDependency(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") != "" && !testing.Short() {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// RequireRoot skips the test in short mode, and calls [SkipMissingDependency] if the effective UID is not 0.
func RequireRoot(t testing.TB) {
	t.Helper()
	SkipInShortMode(t, "root")
	if uid := os.Geteuid(); uid != 0 {
		SkipMissingDependency(t, "the effective UID is %d: run the test as root", uid)
	}
}

// RequireSharedPath resolves path in the public data set, which is in ../shared relative to the repository.
// It skips the test in short mode, and calls [SkipMissingDependency] if the file does not exist.
func RequireSharedPath(t testing.TB, path string) string {
	t.Helper()
	SkipInShortMode(t, "the public data set")
	path = filepath.Join(RepositoryRoot(), "..", "shared", path)
	if _, err := os.Stat(path); err != nil {
		SkipMissingDependency(t, "the test requires the public data set: %v", err)
	}
	return path
}
