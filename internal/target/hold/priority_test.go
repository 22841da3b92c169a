package hold

import (
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

func TestRestoreNiceChangesOnlyBoostedThreads(t *testing.T) {
	testbed.RequireRoot(t)
	runtime.LockOSThread() // never unlocked, so that the thread exits with the test
	priority := newTracerPriority(os.Getpid())
	for name, test := range map[string]struct {
		attributes   unix.SchedAttr
		expectedNice int32
	}{
		"boosted":            {getBoostedAttributes(), priority.originalNice},
		"set by the program": {unix.SchedAttr{Nice: minNice}, minNice},
	} {
		testbed.RequireNoError(t, unix.SchedSetAttr(0, &test.attributes, 0))
		priority.restoreNice()
		if nice := testbed.Must(unix.SchedGetAttr(0, 0)).Nice; nice != test.expectedNice {
			t.Errorf("%s: restoreNice left the nice value %d, expected %d", name, nice, test.expectedNice)
		}
	}
}
