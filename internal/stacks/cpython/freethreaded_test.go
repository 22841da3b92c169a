package cpython

import (
	"fmt"
	"strings"
	"testing"
)

// No free-threaded 3.15 is packaged for the tests, but the headers of the default build describe it too.
func TestFreeThreadedLayoutMatchesHeaders(t *testing.T) {
	layout, _ := lookupLayout(15)
	if got, expected := makeFreeThreaded(layout), readHeaderLayout(t, newCondaBuild("3.15"), "-DPy_GIL_DISABLED"); got != expected {
		t.Errorf("got      %+v\nexpected %+v", got, expected)
	}
}

func TestFreeThreadedStacksWhileCodeIsFreed(t *testing.T) {
	h := newHarness(t, largeRingSize)
	for _, trackFrees := range []bool{false, true} {
		t.Run(fmt.Sprintf("trackFrees=%t", trackFrees), func(t *testing.T) {
			assertStacksMatchTracebacks(t, h.launchScenario(t, newCondaBuild("3.14t"), "parallel", trackFrees).runScenario(t))
		})
	}
}

// Threads other than the main one run thread-local copies of the bytecode, which determine the line numbers.
func TestFreeThreadedSamplesHaveCallerLines(t *testing.T) {
	expectedLines := map[string]int{"produce middle": 4, "leaf produce middle": 4, "leaf middle": 5}
	target := newHarness(t, largeRingSize).launchScenario(t, newCondaBuild("3.14t"), "spin_parallel", true)
	target.startSampler(t)
	r := target.runScenario(t)
	checkedCount, truncatedCount := 0, 0
	for _, hit := range r.hits {
		stack, _ := r.LookupStack(hit.Hash)
		if hit.Hash != 0 && stack.truncationMarker != "" {
			truncatedCount++
			continue
		}
		frames := InterleaveStacks(nil, stack)
		path, _, found := strings.Cut(joinFunctionNames(frames), " run_spin Thread.run ")
		if !found || path == "middle" || frames[0].File != "spin.py" || frames[0].Function == "<module>" {
			continue
		}
		checkedCount++
		if middleFrame := frames[strings.Count(path, " ")]; middleFrame.Line == 0 || middleFrame.Line != expectedLines[path] {
			t.Fatalf("%s: the last frame has line %d, expected %d", path, middleFrame.Line, expectedLines[path])
		}
	}
	if checkedCount < 50 || truncatedCount > checkedCount/20 {
		t.Errorf("%d stacks were checked and %d truncated, expected at least 50 and at most 5%%", checkedCount, truncatedCount)
	}
}
