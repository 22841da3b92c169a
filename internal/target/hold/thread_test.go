package hold

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// execAfterInput prints the id of a thread other than the main one, which calls exec at the end of standard input.
func execAfterInput(t *testing.T) {
	if runtime.LockOSThread(); unix.Gettid() == os.Getpid() {
		go execAfterInput(t)
		select {}
	}
	fmt.Println(unix.Gettid())
	bufio.NewScanner(os.Stdin).Scan()
	testbed.RequireNoError(t, unix.Exec("/bin/true", []string{"true"}, nil))
}

// A thread that calls exec takes over the id of the main thread.
func TestThreadIsDetachedAfterExec(t *testing.T) {
	if os.Getenv("HOLD_TEST_CHILD") != "" {
		execAfterInput(t)
	}
	child, stdin, _, tid := startChild(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	heldThread := &thread{tracee: tracee(tid), status: status{state: stateRunning}}
	heldThread.addLoad(probe.Lifecycle{Pid: uint32(child.Process.Pid)})
	testbed.RequireNoError(t, heldThread.seizeAndInterrupt())
	testbed.RequireNoError(t, stdin.Close())
	tracetest.WaitUntil(t, "the child has called exec", func() bool {
		for stopStatus := tracee(tid).readStatus(); stopStatus.isStopped(); stopStatus = tracee(tid).readStatus() {
			testbed.RequireNoError(t, tracee(tid).resumeUntilSyscall(stopStatus))
		}
		return tracee(child.Process.Pid).readStatus().isStopped()
	})

	heldThread.updateStatus()
	if isFinished := heldThread.advanceState(nil, 0, maxDelay); !isFinished {
		t.Fatal("advanceState returned false, expected true")
	}
	// readStatus would reap a child that has exited.
	if testbed.Must(testbed.Must(procfs.NewProc(child.Process.Pid)).Stat()).State == "t" {
		t.Fatal("advanceState left the child in a ptrace stop, expected it to be detached")
	}
	testbed.RequireNoError(t, child.Wait())
}
