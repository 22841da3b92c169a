package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
	"github.com/roctap/roctap/pprofout"
	"github.com/roctap/roctap/rocpd"
)

const loopSuccessOutput = "all copies verified\n"

func TestRepeatedAttachDoesNotAffectTarget(t *testing.T) {
	release := testbed.NewestRelease(t).WithPrivateLibraries(t)
	w := release.NewProgram(t, newCopier(t).Path, testbed.WithArgs(release.HIP, "load", "copy:1", "pause:ready", "threads:2", "loop"))
	c := &copier{w, release.HIP}
	process := c.start(t)
	process.Resume(t)

	copyCount := 0
	for range 50 {
		for _, run := range []*tracetest.Run{
			tracetest.AttachToWorkload(t, w, process.PID, "-d", "50ms"), tracetest.AttachToWorkload(t, w, process.PID, "-d", "10ms"),
		} {
			copyCount += len(run.FinishRecording(t).Copies())
		}
	}
	if copyCount < 100 || c.hasProbes(process.PID) {
		t.Errorf("%d copies were recorded; breakpoints remain: %t; expected at least 100 copies and no breakpoint", copyCount, c.hasProbes(process.PID))
	}
	if output := testbed.RemoveLeakWarnings(process.Wait(t)); output != loopSuccessOutput+loopSuccessOutput {
		t.Errorf("the target printed %q, expected its success message twice", output)
	}
}

func TestConcurrentTracersRecordAllCalls(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "copy:100", "pause:done", "copy:50")
	process, firstRun := c.startAndAttach(t)
	secondRun := tracetest.AttachToWorkload(t, c.Workload, process.PID)
	process.Resume(t)
	process.WaitForPause(t, testbed.PointDone)
	firstRun.StopRecording(t).RequireCalls(t, c.ReadCalls(t))
	process.Wait(t)
	secondRun.FinishRecording(t).RequireCalls(t, c.ReadCalls(t))
}

func TestSeccompFilterIsNotTriggered(t *testing.T) {
	c := newCopier(t, "load", "seccomp", "pause:ready", "copy:20")
	process, run := c.startAndAttach(t)
	process.Wait(t)
	run.FinishRecording(t).RequireCalls(t, c.ReadCalls(t))
}

func TestKilledTracerKeepsRecordingAndRemovesProbes(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "copy:100", "pause:done", "loop")
	process, run := c.startAndAttach(t)
	programIDs := readFDInfoIDs(t, run.PID, "prog_id")
	process.Resume(t)
	process.WaitForPause(t, testbed.PointDone)
	copyEndTime := time.Now()
	waitForCopies(t, run, 100)
	t.Logf("committed within %v", time.Since(copyEndTime))

	process.Resume(t)
	run.Signal(t, syscall.SIGKILL)
	run.Wait(t)
	tracetest.WaitUntil(t, "the breakpoints are removed", func() bool { return !c.hasProbes(process.PID) })
	for _, id := range programIDs {
		tracetest.WaitUntil(t, fmt.Sprintf("BPF program %d is unloaded", id), func() bool {
			program, err := ebpf.NewProgramFromID(ebpf.ProgramID(id))
			if err == nil {
				program.Close()
			}
			return errors.Is(err, os.ErrNotExist)
		})
	}
	if output := process.Wait(t); output != loopSuccessOutput {
		t.Errorf("the target printed %q, expected its success message", output)
	}
	if callCount := countProfiledCalls(run.Prefix); callCount < 100 {
		t.Errorf("a profile of the database has %d calls, expected at least 100", callCount)
	}
}

// readFDInfoIDs returns the values of field, such as prog_id, in /proc/PID/fdinfo of process pid.
func readFDInfoIDs(t *testing.T, pid int, field string) (ids []int) {
	t.Helper()
	paths, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/fdinfo/*")
	for _, path := range paths {
		info, _ := os.ReadFile(path)
		if match := regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(info); match != nil {
			id, _ := strconv.Atoi(string(match[1]))
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		t.Fatalf("process %d has no descriptor with the field %s", pid, field)
	}
	return ids
}

// countProfiledCalls returns the number of calls in a profile built from prefix+".db", or -1 if replay fails.
func countProfiledCalls(prefix string) (callCount int64) {
	builder := pprofout.New()
	if rocpd.Replay(prefix+".db", builder) != nil {
		return -1
	}
	profile := builder.Profile()
	for i, sampleType := range profile.SampleType {
		for _, sample := range profile.Sample {
			if sampleType.Type == "calls" {
				callCount += sample.Value[i]
			}
		}
	}
	return callCount
}

func TestSuspendedTracerCountsLostCopies(t *testing.T) {
	const floodCount, requestedMHz = 130_000, 1234 // more copies than fit in the ring buffer
	c := newCopier(t, "load", "pause:ready", "flood:"+strconv.Itoa(floodCount), "pause:done")
	process, run := c.startAndAttach(t)
	run.Suspend(t)
	process.Resume(t)
	process.WaitForPause(t, testbed.PointDone)
	floodEnd := ktime.Now()
	requestFrequency(t, run, requestedMHz) // while the ring buffer is full
	run.Resume(t)
	run.WaitForRecording(t, "the GPU and the CPU frequency have readings after the flood", func(r *tracetest.Recording) bool {
		var hasGPUReading, hasFrequencyReading bool
		copies := r.Copies()
		for _, counter := range r.Counters {
			for _, reading := range r.CounterReadings(counter.ID) {
				hasGPUReading = hasGPUReading || counter.Name == "gfx_busy_percent" && len(copies) > 0 && reading.Time > copies[0].Start
				hasFrequencyReading = hasFrequencyReading || counter.Name == event.CPUFrequency && reading.Value == requestedMHz
			}
		}
		return hasGPUReading && hasFrequencyReading
	})
	process.Wait(t)
	r := run.FinishRecording(t)

	lostCount := r.CountLosses(event.LostCopies)
	if copies, totalBytes := sumRecordedAndLostCopies(r); lostCount == 0 || copies != floodCount || totalBytes != 64*floodCount || r.CountLosses(event.LostReadings) != 0 {
		t.Errorf("recorded and lost copies sum to %d, of %d bytes, with the losses %+v; expected the flood's totals, some lost copies and no lost reading", copies, totalBytes, r.Losses)
	}
	// The copies were lost between the last recorded one and the end of the flood, and not when roctap resumed.
	recordedCopies := r.Copies()
	earliestStart, latestEnd := recordedCopies[len(recordedCopies)-1].Start.Add(-probe.LossBucketWidth), floodEnd.Add(probe.LossBucketWidth)
	for _, loss := range r.Losses {
		if loss.Kind == event.LostCopies && (loss.Start < earliestStart || loss.End > latestEnd) {
			t.Errorf("the loss %+v is not between %d and %d", loss, earliestStart, latestEnd)
		}
	}
	comments := strings.Join(r.ReadProfile(t).Comments, "\n")
	for outputName, output := range map[string]string{"summary": r.Stdout, "profile": comments} {
		if !strings.Contains(strings.ReplaceAll(output, ",", ""), strconv.FormatUint(lostCount, 10)) {
			t.Errorf("the %s does not show %d lost copies:\n%s", outputName, lostCount, output)
		}
	}
}

// requestFrequency runs the BPF program of run for the cpu_frequency tracepoint, with mhz for CPU 0. A guest could
// trigger the real tracepoint, but takes a minute to fill the ring buffer.
func requestFrequency(t *testing.T, run *tracetest.Run, mhz uint64) {
	t.Helper()
	for _, id := range readFDInfoIDs(t, run.PID, "prog_id") {
		program, err := ebpf.NewProgramFromID(ebpf.ProgramID(id))
		testbed.RequireNoError(t, err)
		defer program.Close()
		if info, err := program.Info(); err == nil && info.Name == "handle_frequency" {
			if _, err := program.Run(&ebpf.RunOptions{Context: [2]uint64{mhz * 1000, 0}}); err != nil {
				t.Fatal(err)
			}
			return
		}
	}
	t.Fatal("roctap has no BPF program named handle_frequency")
}

func TestTargetKilledDuringCopy(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "copy:3", "hang")
	process, run := c.startAndAttach(t)
	process.Resume(t)
	process.WaitForPause(t, "inside")
	testbed.RequireNoError(t, syscall.Kill(process.PID, syscall.SIGKILL))
	r := run.FinishRecording(t)
	r.RequireCalls(t, c.ReadCalls(t))
	if len(r.Calls) != 4 || r.Calls[3].Outcome != event.OutcomeUnknown || r.Calls[3].IsCopy {
		t.Errorf("expected three copies and a call of unknown outcome, got %+v", r.Calls)
	}
}

func TestStopDetachesFromEightProcesses(t *testing.T) {
	release := testbed.RequireReleases(t)[0].WithPrivateLibraries(t) // has all probe sites; makes no call, which is slow in a guest
	w := release.NewProgram(t, newCopier(t).Path, testbed.WithArgs(release.HIP, "load", "fork:7", "pause:ready"))
	c := &copier{w, release.HIP}
	process := c.start(t)
	for range 6 {
		process.WaitForPause(t, testbed.PointReady)
	}
	run := tracetest.AttachToWorkload(t, w, process.PID)

	interruptTime := time.Now()
	run.Signal(t, syscall.SIGINT)
	run.WaitForStdout(t, "Wrote ")
	writeDuration := time.Since(interruptTime)
	result := run.Wait(t)
	t.Logf("after Ctrl-C the outputs were complete in %v, and roctap had exited in %v", writeDuration, time.Since(interruptTime))
	if processCount := len(tracetest.LoadRecording(t, run.Prefix).Processes); result.ExitStatus != 0 || processCount != 8 {
		t.Errorf("%d processes were traced, expected 8 and status 0: %v", processCount, result)
	}
	for _, pid := range append(listChildPIDs(process.PID), process.PID) {
		if c.hasProbes(pid) {
			t.Errorf("process %d still has breakpoints", pid)
		}
	}
}

func TestProcessChurnLeaksNoDescriptors(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "fork:300", "exec", "load")
	keepAliveProcess := newCopier(t, "pause:ready").start(t) // keeps roctap running after the other target exits
	process := c.start(t)
	run := tracetest.AttachToWorkload(t, c.Workload, keepAliveProcess.PID, "-p", strconv.Itoa(process.PID))
	countOpenFiles := func() int {
		files, _ := os.ReadDir("/proc/" + strconv.Itoa(run.PID) + "/fd")
		return len(files)
	}
	initialFileCount := countOpenFiles()
	process.Wait(t)
	tracetest.WaitUntil(t, "roctap closes its descriptors for the children", func() bool { return countOpenFiles() <= initialFileCount+10 })
	run.StopRecording(t)
}

func TestThreadGetsNewIDAfterThreadWindow(t *testing.T) {
	const otherThreadCount = event.ThreadWindow + 100
	c := newCopier(t, "load", "pause:ready", "flood:1", "churn:"+strconv.Itoa(otherThreadCount), "flood:1")
	process, run := c.startAndAttach(t, "-F0")
	process.Wait(t)
	r := run.FinishRecording(t)
	copies := r.Copies()
	firstThread, lastThread := r.Thread(copies[0].Thread), r.Thread(copies[len(copies)-1].Thread)
	if len(copies) != otherThreadCount+2 || firstThread.TID != process.PID || lastThread.TID != process.PID || firstThread.ID == lastThread.ID {
		t.Errorf("the recording has %d copies, the first by %+v and the last by %+v; expected all copies, and two ids for the main thread", len(copies), firstThread, lastThread)
	}
}

// BenchmarkMemoryGrowth traces a series of new processes and stacks. It reports roctap's final resident memory, and the
// ratio to that at two thirds of the run, when its caches are already full.
func BenchmarkMemoryGrowth(b *testing.B) {
	const roundCount = 14
	c := newCopier(b, "load", "pause:ready")
	parentScript := `for round in $(seq "$0"); do echo paused ready; read line
		for i in $(seq 20); do "$@" load sleep:20 fork:10 threads:10 stacks:$((round * 10 + i)); done
		"$@" load sleep:20 stacks:$((30000 * round)); done; echo paused ready; read line`
	c.Args = c.Args[:1]
	process := c.start(b, "sh", "-c", parentScript, strconv.Itoa(roundCount))
	run := tracetest.AttachToWorkload(b, c.Workload, process.PID)
	var residentPages [roundCount]float64
	for round := range residentPages {
		process.Resume(b)
		process.WaitForPause(b, testbed.PointReady)
		statm, _ := os.ReadFile("/proc/" + strconv.Itoa(run.PID) + "/statm")
		residentPages[round], _ = strconv.ParseFloat(strings.Fields(string(statm))[1], 64)
	}
	b.ReportMetric(residentPages[roundCount-1]*4096/(1<<20), "MiB")
	b.ReportMetric(residentPages[roundCount-1]/residentPages[roundCount*2/3], "late/early")
}
