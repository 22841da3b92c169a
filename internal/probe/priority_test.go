package probe

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

func TestHighPriorityEndsWithLinkUpdate(t *testing.T) {
	testbed.RequireRoot(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	readNice := func() int32 { return testbed.Must(unix.SchedGetAttr(0, 0)).Nice }
	originalNice := readNice()
	var updateNice int32
	runAtHighPriority(func() { updateNice = readNice() })
	if expectedNice := min(originalNice, linkUpdateNice); updateNice != expectedNice || readNice() != originalNice {
		t.Errorf("the nice value is %d in runAtHighPriority and %d after it, expected %d and %d", updateNice, readNice(), expectedNice, originalNice)
	}
}
