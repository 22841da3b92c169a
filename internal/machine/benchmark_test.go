package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// newLargeMachine returns the configuration of a machine with 384 busy CPUs and 8 copies of a captured GPU.
func newLargeMachine(b *testing.B) Config {
	config := Config{Sysroot: newCPUSysroot(b, 384, "acpi-cpufreq", "3712345"), CPUs: mustParseSelection(b, "all")}
	cards, _ := filepath.Glob(filepath.Join(testbed.RequireSharedPath(b, "data/machines"), "rx7800xt/sys/class/drm/card*"))
	if len(cards) == 0 {
		b.Fatal("the capture has no card")
	}
	for i := range 8 {
		config.Agents = append(config.Agents, newGPUAgent(agents.ID(i+1), i))
		testbed.RequireNoError(b, os.CopyFS(fmt.Sprint(config.Sysroot, "/sys/class/drm/card", i), os.DirFS(cards[0])))
	}
	return config
}

// benchmarkPolling polls config and pids in real time. One operation is one interval.
func benchmarkPolling(b *testing.B, config Config, pids []int) {
	m, err := Start(config)
	testbed.RequireNoError(b, err)
	var batch event.Batch
	defer m.Stop(&batch)
	for i, pid := range pids {
		m.AddProcess(event.ProcessID(i+1), pid)
	}
	readCPUTime := func() time.Duration {
		var t unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t)
		return time.Duration(t.Nano())
	}
	time.Sleep(DefaultInterval)
	m.Flush(&batch)
	counterCount, startCPUTime := len(batch.Counters), readCPUTime()
	for b.Loop() {
		time.Sleep(DefaultInterval)
		batch.Reset()
		m.Flush(&batch)
	}
	b.ReportMetric(100*float64(readCPUTime()-startCPUTime)/float64(b.Elapsed()), "%core")
	b.ReportMetric(float64(counterCount), "counters")
}

func BenchmarkPollLargeMachine(b *testing.B) { benchmarkPolling(b, newLargeMachine(b), nil) }

func BenchmarkPollManyProcesses(b *testing.B) {
	var pids []int
	for range 256 {
		pids = append(pids, startSleeper(b).Process.Pid)
	}
	benchmarkPolling(b, Config{Sysroot: b.TempDir()}, pids)
}

func BenchmarkState(b *testing.B) {
	m, err := newMonitor(Config{Sysroot: newCPUSysroot(b, 1, "acpi-cpufreq", "3000000")}, func() event.Time { return startTime })
	testbed.RequireNoError(b, err)
	m.addGPU(agents.List{{ID: 1}}, nil, nil, nil)
	for i := range 600 {
		for _, h := range []*history{&m.cpus.lookupCPU(0).mhz, &m.gpus[1].device.busy, &m.gpus[1].device.mhz} {
			h.setValue(toTimestamp(time.Duration(i)*DefaultInterval), maxTime, float64(i))
		}
	}
	b.ReportAllocs()
	for d := time.Duration(0); b.Loop(); d += 10 * time.Microsecond {
		m.State(toTimestamp(d%maxLag), 0, event.Known[agents.ID](1))
	}
}

// BenchmarkPollBaseline polls no source, and so measures the cost of waking the Go runtime.
func BenchmarkPollBaseline(b *testing.B) { benchmarkPolling(b, Config{Sysroot: b.TempDir()}, nil) }
