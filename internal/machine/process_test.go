package machine

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/smi"
)

func startSleeper(t testing.TB) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("sleep", "600")
	testbed.RequireNoError(t, cmd.Start())
	t.Cleanup(func() { killProcess(cmd) })
	return cmd
}

func killProcess(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // it may have been killed already
	_ = cmd.Wait()
}

func (fixture *monitorFixture) getLastPoint(name, unit string) point {
	fixture.t.Helper()
	points := fixture.points[event.Counter{Name: name, Unit: unit, Process: 1}]
	if len(points) == 0 {
		fixture.t.Fatalf("process 1 has no %s", name)
	}
	return points[len(points)-1]
}

func TestProcessCountersMatchRusage(t *testing.T) {
	// Cause context switches on a thread other than the main one, which /proc/PID/status does not count.
	done := make(chan struct{})
	for range 2 {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			for range 500 {
				_ = unix.Nanosleep(&unix.Timespec{Nsec: 1000}, nil)
			}
			done <- struct{}{}
		}()
	}
	<-done
	<-done

	synctest.Test(t, func(t *testing.T) {
		var startUsage, endUsage unix.Rusage
		_ = unix.Getrusage(unix.RUSAGE_SELF, &startUsage)
		fixture := newMonitorFixture(t, Config{})
		fixture.AddProcess(1, os.Getpid())
		fixture.startMonitor()
		fixture.stopMonitor()
		_ = unix.Getrusage(unix.RUSAGE_SELF, &endUsage)

		toSeconds := func(t unix.Timeval) float64 { return time.Duration(t.Nano()).Seconds() }
		peakBytes, virtualBytes := fixture.getLastPoint(event.PeakMemory, "bytes").Value, fixture.getLastPoint(event.VirtualMemory, "bytes").Value
		for _, expected := range []struct {
			name, unit string
			low, high  float64
		}{
			{event.ContextSwitches, "", 0.95 * float64(startUsage.Nvcsw+startUsage.Nivcsw), float64(endUsage.Nvcsw + endUsage.Nivcsw)},
			{event.PageFaults, "", float64(startUsage.Minflt + startUsage.Majflt), float64(endUsage.Minflt + endUsage.Majflt)},
			{event.UserTime, "s", toSeconds(startUsage.Utime) - 0.01, toSeconds(endUsage.Utime)},
			{event.KernelTime, "s", toSeconds(startUsage.Stime) - 0.01, toSeconds(endUsage.Stime)},
			{event.ResidentMemory, "bytes", 1 << 20, peakBytes},
			{event.PeakMemory, "bytes", 1 << 20, virtualBytes},
		} {
			if got := fixture.getLastPoint(expected.name, expected.unit).Value; got < expected.low || got > expected.high {
				t.Errorf("%s is %v, expected %v to %v", expected.name, got, expected.low, expected.high)
			}
		}
	})
}

func TestProcessRemovalEndsAllSeries(t *testing.T) {
	sleeper := startSleeper(t)
	synctest.Test(t, func(t *testing.T) {
		fixture := newMonitorFixture(t, Config{})
		fixture.AddProcess(1, sleeper.Process.Pid)
		inFlight := event.Counter{Name: event.CopiesInFlight, Process: 1}
		fixture.RecordStep(inFlight, toTimestamp(ms), 2)
		fixture.RecordStep(inFlight, toTimestamp(2*ms), 0)
		fixture.startMonitor()
		fixture.advanceTime(550 * ms)
		fixture.RemoveProcess(1)
		fixture.flushMonitor()
		if got := fixture.getLastPoint(event.PageFaults, "").At; got != 500*ms {
			t.Errorf("the last reading is at %v, expected 500ms", got)
		}
		fixture.assertPoints(inFlight, point{ms, 2}, point{2*ms - 1, 2}, point{2 * ms, 0})
		clear(fixture.points)
		fixture.advanceTime(5 * time.Second)
		fixture.stopMonitor()
		if len(fixture.points)+len(fixture.encoder.seriesByProcess)+len(fixture.recordedSeries) > 0 {
			t.Errorf("state remains after the process was removed: %v, %v, %v", fixture.points, fixture.encoder.seriesByProcess, fixture.recordedSeries)
		}
		fixture.assertLostCount(0)
	})
}

func TestGPUUsageEndsAtProcessExit(t *testing.T) {
	if link, _ := os.Readlink("/proc/self/ns/pid"); link != fmt.Sprintf("pid:[%d]", initialPIDNamespace) {
		testbed.SkipMissingDependency(t, "KFD's files are read only from the initial PID namespace")
	}
	sleeper := startSleeper(t)
	synctest.Test(t, func(t *testing.T) {
		sysroot := t.TempDir()
		kfd := sysroot + "/sys/class/kfd/kfd/proc/" + strconv.Itoa(sleeper.Process.Pid)
		testbed.WriteFiles(t, kfd, files{"vram_1001": "4096", "sdma_1001": "2500000", "vram_1002": "0"})
		fixture := newMonitorFixture(t, Config{Sysroot: sysroot, Agents: agents.List{newGPUAgent(1, 0), newGPUAgent(2, 1)}})
		fixture.AddProcess(7, sleeper.Process.Pid)
		fixture.startMonitor()
		fixture.advanceTime(2500 * ms)
		killProcess(sleeper)
		testbed.WriteFiles(t, kfd, files{"vram_1001": "999"}) // as if the PID had been reused
		fixture.advanceTime(5 * time.Second)

		newUsageCounter := func(metric smi.Metric, gpu agents.ID) event.Counter {
			return event.Counter{Name: metric.String(), Unit: metric.Unit(), Agent: gpu, Process: 7}
		}
		fixture.assertPoints(newUsageCounter(smi.ProcessVRAM, 1), point{0, 4096}, point{2 * time.Second, 4096})
		fixture.assertPoints(newUsageCounter(smi.ProcessSDMATime, 1), point{0, 2.5}, point{2 * time.Second, 2.5})
		fixture.assertPoints(newUsageCounter(smi.ProcessVRAM, 2))
		fixture.assertLostCount(0)
	})
}

func TestCPUSelectionTracksAffinity(t *testing.T) {
	var allowedCPUs unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowedCPUs); err != nil || allowedCPUs.Count() < 2 {
		testbed.SkipMissingDependency(t, "the test needs two CPUs")
	}
	var cpus []int
	for cpu := 0; len(cpus) < 2; cpu++ {
		if allowedCPUs.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	sleeper := startSleeper(t)
	setAffinity := func(cpu int) {
		var set unix.CPUSet
		set.Set(cpu)
		if err := unix.SchedSetaffinity(sleeper.Process.Pid, &set); err != nil {
			t.Error(err)
		}
	}
	synctest.Test(t, func(t *testing.T) {
		fixture := newMonitorFixture(t, Config{Sysroot: newCPUSysroot(t, cpus[1]+1, "acpi-cpufreq", "3000000")})
		setAffinity(cpus[0])
		fixture.AddProcess(1, sleeper.Process.Pid)
		fixture.startMonitor()
		fixture.advanceTime(time.Second)
		fixture.assertPoints(newRequestedCounter(cpus[0]), point{0, 3000})
		fixture.assertPoints(newRequestedCounter(cpus[1]))
		setAffinity(cpus[1])
		fixture.advanceTime(100 * ms)
		if got := fixture.points[newRequestedCounter(cpus[1])]; len(got) != 1 {
			t.Errorf("the second CPU has the readings %v, expected one", got)
		}
	})
}

func TestRateLimitedPollerIsRoundRobin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newMonitorFixture(t, Config{})
		fixture.pollers = nil
		readCounts := map[event.ProcessID]int{}
		fixture.addRateLimitedPoller(0, func(p *process, samples []sample) ([]sample, int) {
			readCounts[p.id]++
			return samples, 2
		})
		for id := range event.ProcessID(100) {
			fixture.AddProcess(id+1, os.Getpid())
		}
		fixture.startMonitor()
		fixture.advanceTime(2900 * ms)
		for id := range event.ProcessID(100) {
			if readCounts[id+1] != 3 {
				t.Errorf("process %d was read %d times in 3 s, expected 3", id+1, readCounts[id+1])
			}
		}
	})
}

func FuzzProcFiles(f *testing.F) {
	f.Add("a) R 1 2 (b\n")
	f.Add("VmRSS:\t12 kB")
	f.Fuzz(func(t *testing.T, name string) {
		_, _ = parseStat(name)
		_, _ = parseStatus(name)
		got, err := parseStat("9 (" + name + ") S 1 9 9 0 -1 4194304 100 7 20 7 150 25 7 7 20 0 1 0\n")
		if expected := (procStat{faultCount: 120, userTime: 1500 * ms, kernelTime: 250 * ms}); got != expected || err != nil {
			t.Errorf("parseStat returned %+v, %v; expected %+v", got, err, expected)
		}
	})
}
