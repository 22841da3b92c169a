package hold

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// waitForInput prints the id of its thread, and then the result of one epoll_wait for standard input.
func waitForInput(t *testing.T) {
	runtime.LockOSThread()
	epoll, err := unix.EpollCreate1(0)
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, 0, &unix.EpollEvent{Events: unix.EPOLLIN}))
	fmt.Println(unix.Gettid())
	fmt.Println(unix.EpollWait(epoll, make([]unix.EpollEvent, 1), -1))
}

// startChild runs the test t in a child process with HOLD_TEST_CHILD set, and reads the thread id that it prints first.
func startChild(t *testing.T) (child *exec.Cmd, stdin io.Closer, lines *bufio.Scanner, tid int) {
	t.Helper()
	child = exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "HOLD_TEST_CHILD=1", "GODEBUG=asyncpreemptoff=1")
	stdin, err := child.StdinPipe()
	testbed.RequireNoError(t, err)
	stdout, err := child.StdoutPipe()
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, child.Start())
	lines = bufio.NewScanner(stdout)
	lines.Scan()
	tid, err = strconv.Atoi(lines.Text())
	testbed.RequireNoError(t, err)
	return child, stdin, lines, tid
}

func TestInterruptDoesNotFailEpollWait(t *testing.T) {
	if os.Getenv("HOLD_TEST_CHILD") != "" {
		waitForInput(t)
		return
	}
	child, stdin, lines, tid := startChild(t)
	tracetest.WaitUntil(t, "the child is in epoll_wait", func() bool {
		syscallState, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", tid))
		return strings.HasPrefix(string(syscallState), fmt.Sprint(unix.SYS_EPOLL_PWAIT, " "))
	})

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	testbed.RequireNoError(t, tracee(tid).seizeAndInterrupt())
	tracetest.WaitUntil(t, "the child has stopped", func() bool { return tracee(tid).readStatus().state == stateInterruptStop })
	testbed.RequireNoError(t, tracee(tid).detachThread(status{}))
	testbed.RequireNoError(t, stdin.Close())
	if lines.Scan(); lines.Text() != "1 <nil>" {
		t.Errorf("epoll_wait returned %q, expected %q", lines.Text(), "1 <nil>")
	}
	testbed.RequireNoError(t, child.Wait())
}
