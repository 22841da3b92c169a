package testbed

import (
	"flag"
	"runtime"
	"strconv"
	"sync"
	"testing"
)

func TestShortModeSkipsDependenciesInCI(t *testing.T) {
	t.Setenv("CI", "true")
	defer flag.Set("test.short", strconv.FormatBool(testing.Short())) //nolint:errcheck // the value is valid
	RequireNoError(t, flag.Set("test.short", "true"))

	for name, require := range map[string]func(testing.TB){
		"root":            RequireRoot,
		"ROCm":            func(t testing.TB) { NewestRelease(t) },
		"application":     func(t testing.TB) { NewApplication(t, "ucx_perftest") },
		"data set":        func(t testing.TB) { RequireSharedPath(t, ".") },
		"absent program":  func(t testing.TB) { RunCommand(t, "absent-program") },
		"absent compiler": func(t testing.TB) { Compile(t, "slowfree", "absent-compiler", "testdata/slowfree.c") },
	} {
		recorder := &skipRecorder{TB: t}
		recorder.run(require)
		if !recorder.skipped {
			t.Errorf("%s: the test was not skipped", name)
		}
	}
}

// A skipRecorder is a [testing.TB] that records a skip without reporting it.
type skipRecorder struct {
	testing.TB
	skipped bool
}

func (r *skipRecorder) run(test func(testing.TB)) {
	var goroutine sync.WaitGroup
	goroutine.Go(func() { test(r) })
	goroutine.Wait()
}

func (r *skipRecorder) Skipf(string, ...any) { r.Skip() }

func (r *skipRecorder) Skip(...any) {
	r.skipped = true
	runtime.Goexit()
}
