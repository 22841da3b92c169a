package testbed

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
)

func TestCacheBuildsOncePerKey(t *testing.T) {
	t.Parallel()
	input := filepath.Join(t.TempDir(), "input")
	var buildCount atomic.Int32
	r := buildRule{group: filepath.Base(filepath.Dir(filepath.Dir(input))), name: "out", inputs: []string{input}}
	r.build = func(outputPath string) error {
		buildCount.Add(1)
		return os.WriteFile(outputPath, nil, 0o600)
	}
	t.Cleanup(func() { os.RemoveAll(filepath.Join(RepositoryRoot(), ".build", "testbed", r.group)) })

	for i, content := range []string{"one", "two"} {
		RequireNoError(t, os.WriteFile(input, []byte(content), 0o644))
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				path, err := r.getOrBuild()
				if info, statErr := os.Stat(path); err != nil || statErr != nil || info.Mode() != 0o755 {
					t.Errorf("expected %s with mode 0755, got the errors %v and %v", path, err, statErr)
				}
			})
		}
		callers.Wait()
		if got := int(buildCount.Load()); got != i+1 {
			t.Errorf("got %d builds, expected %d", got, i+1)
		}
	}
}
