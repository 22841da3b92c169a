package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// RequireNoError fails the test immediately if err is not nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must returns value, and panics if err is not nil. It is for test setup.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// RunCommand runs program with args and returns its standard output. It fails the test on a non-zero exit status,
// and calls [SkipMissingDependency] if program is not installed.
func RunCommand(t testing.TB, program string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		SkipMissingDependency(t, "%v", err)
	}
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", program, err, stdout, &stderr)
	}
	return string(stdout)
}

// WriteFiles writes each entry of contents, keyed by a path relative to dir, and creates the parent directories.
func WriteFiles(t testing.TB, dir string, contents map[string]string) {
	t.Helper()
	for name, content := range contents {
		path := filepath.Join(dir, name)
		RequireNoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		RequireNoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
}
