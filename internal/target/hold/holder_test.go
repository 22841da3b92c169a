package hold

import (
	"fmt"
	"os"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

func TestCloseReturnsWhileHelperStderrIsOpenElsewhere(t *testing.T) {
	testbed.RequireRoot(t)
	probes := testbed.Must(probe.Load(false))
	defer probes.Close()
	holder := StartHolder(probes, func(Stop) {}, func(err error) { t.Errorf("StartHolder failed: %v", err) }, func() []uint32 { return nil })
	<-holder.ready
	stderr, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/2", findHelperPID(t)), os.O_WRONLY, 0)
	testbed.RequireNoError(t, err)
	defer stderr.Close()

	go holder.Close()
	tracetest.WaitUntil(t, "the holder is closed", func() bool {
		select {
		case <-holder.done:
			return true
		default:
			return false
		}
	})
}

// findHelperPID returns the PID of the helper that this process has started.
func findHelperPID(t *testing.T) int {
	t.Helper()
	for _, process := range testbed.Must(procfs.AllProcs()) {
		if stat, err := process.Stat(); err == nil && stat.PPID == os.Getpid() && stat.Comm == helperName {
			return process.PID
		}
	}
	t.Fatalf("found no child named %s, expected one", helperName)
	return 0
}
