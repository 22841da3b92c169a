package testbed

import (
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Compile builds source with compiler and exactly flags, without ROCm, and returns the path of the output file, whose base name is name.
// The cache key includes the headers in the directory of source and in each -I directory.
func Compile(t testing.TB, name, compiler, source string, flags ...string) string {
	t.Helper()
	source, err := filepath.Abs(source)
	RequireNoError(t, err)
	headers, err := filepath.Glob(filepath.Join(filepath.Dir(source), "*.h"))
	RequireNoError(t, err)
	for _, flag := range flags {
		if dir, ok := strings.CutPrefix(flag, "-I"); ok {
			includedHeaders, err := filepath.Glob(filepath.Join(dir, "*.h"))
			RequireNoError(t, err)
			headers = append(headers, includedHeaders...)
		}
	}
	cacheGroup, _, _ := strings.Cut(filepath.Base(source), ".")
	path, err := compileCached(cacheGroup, name, append(headers, source), slices.Concat([]string{compiler, source}, flags)...)
	if errors.Is(err, exec.ErrNotFound) {
		SkipMissingDependency(t, "%v", err)
	}
	RequireNoError(t, err)
	return path
}
