package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/text"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// trainingLoop is the arguments of testdata/bottleneck.c.
type trainingLoop struct {
	sleepTime, computeTime, kernelTime time.Duration
	copyBytes                          int
	copyStyle, waitStyle               string
}

func (l trainingLoop) formatArgs() []string {
	return strings.Fields(fmt.Sprintln(l.sleepTime.Microseconds(), l.computeTime.Microseconds(), cmp.Or(l.copyStyle, "blocking"), l.copyBytes,
		cmp.Or(l.waitStyle, "stream"), l.kernelTime.Microseconds()))
}

// loopMegabytesPerSecond is the simulated bandwidth, which is also the number of bytes per microsecond.
const loopMegabytesPerSecond = 100

func newLoopWorkload(t testing.TB, options ...testbed.Option) *testbed.Workload {
	t.Helper()
	testbed.RequireRoot(t)
	defaults := []testbed.Option{testbed.WithoutLogs(), testbed.WithBandwidth(loopMegabytesPerSecond)}
	return testbed.NewestRelease(t).NewKernelProgram(t, "testdata/bottleneck.c", append(defaults, options...)...)
}

// newHighPriorityCommand returns a command that runs argv with the highest priority, so that a loaded machine's other work does not
// become the bottleneck.
func newHighPriorityCommand(argv ...string) *exec.Cmd {
	return exec.Command("nice", append([]string{"-n", "-20"}, argv...)...)
}

// A recording of a loop has at least this many primary wall-clock samples of each process, which is the number in four seconds at the
// default rate, and they represent at least this time.
const (
	minLoopSampleCount = 75
	minLoopTime        = time.Second
)

// attachToLoop starts cmd, which runs processCount instances of w, and returns the report of a recording of their steps.
func attachToLoop(t testing.TB, w *testbed.Workload, cmd *exec.Cmd, processCount int) *report.Result {
	t.Helper()
	process := testbed.StartCommand(t, cmd)
	process.WaitForPause(t, testbed.PointReady)
	prefix := filepath.Join(t.TempDir(), "run")
	argv := []string{testbed.BuildRoctap(t), "record", "-o", prefix, "--sysroot", w.Sysroot.Dir, "--frequency", "99", "-p", fmt.Sprint(process.PID)}
	_, isBenchmark := t.(*testing.B)
	hasFixedDuration := isBenchmark && processCount == 1 // on an unloaded machine with an idle core, sampling starts promptly
	if hasFixedDuration {
		argv = append(argv, "--duration", minLoopTime.String())
	}
	run := tracetest.StartCommand(t, newHighPriorityCommand(argv...))
	run.Prefix = prefix
	if run.WaitForTracing(t); !hasFixedDuration {
		run.WaitForRecording(t, "each process has enough wall-clock samples", func(r *tracetest.Recording) bool {
			_, sampleCount, sampledTime := selectWallSamples(r, func(sample *event.WallSample) bool { return sample.IsPrimary })
			return sampleCount >= processCount*minLoopSampleCount && sampledTime >= time.Duration(processCount)*minLoopTime
		})
		run.Signal(t, syscall.SIGINT)
	}
	run.FinishRecording(t)
	testbed.RequireNoError(t, cmd.Process.Kill())
	return runJSONReport(t, prefix+".db")
}

// recordLoopReport returns the report of a process that runs loop.
func recordLoopReport(t testing.TB, loop trainingLoop, options ...testbed.Option) *report.Result {
	t.Helper()
	w := newLoopWorkload(t, append(options, testbed.WithArgs(loop.formatArgs()...))...)
	return attachToLoop(t, w, newHighPriorityCommand(w.Argv()...), 1)
}

// recordRanksReport returns the report of an MPI job with one rank for each of loops.
func recordRanksReport(t testing.TB, loops []trainingLoop) *report.Result {
	t.Helper()
	w := newLoopWorkload(t)
	var programs []string
	for _, loop := range loops {
		programs = slices.Concat(programs, []string{":", "-n", "1"}, w.Argv(), loop.formatArgs())
	}
	mpirun := newMpirunCommand(t, "--mca btl self,tcp --mca btl_tcp_if_include lo --mca pml ob1 --mca mpi_yield_when_idle 1 --bind-to none", programs[1:]...)
	cmd := newHighPriorityCommand(mpirun.Args...)
	cmd.Env = slices.Concat(mpirun.Env, []string{"TMPDIR=" + testbed.TempDir(t)}) // a killed mpirun leaves its files
	return attachToLoop(t, w, cmd, len(loops))
}

// bottleneckScenario is a random workload, and the verdict and site that its report must contain.
type bottleneckScenario struct {
	name            string
	loops           []trainingLoop // one for each rank
	slowRank        int
	expectedVerdict report.VerdictKind
	expectedSite    string
}

// bottleneckKindCount is the number of consecutive seeds that cover every kind of bottleneck.
const bottleneckKindCount = 5

// generateBottleneck returns the workload of seed. One phase takes 30 to 60 ms of each step, and each other phase up to 15% of that.
func generateBottleneck(seed uint64) bottleneckScenario {
	random := rand.New(rand.NewPCG(seed, 0))
	bottleneckDuration := time.Duration(30+random.IntN(31)) * time.Millisecond
	generateShortTime := func() time.Duration { return time.Duration(random.Float64() * 0.15 * float64(bottleneckDuration)) }
	convertToBytes := func(d time.Duration) int { return int(d.Microseconds()) * loopMegabytesPerSecond }
	baseLoop := trainingLoop{
		sleepTime: generateShortTime(), computeTime: generateShortTime(), kernelTime: generateShortTime(),
		copyBytes: convertToBytes(generateShortTime()),
		copyStyle: []string{"blocking", "async", "pageable"}[random.IntN(3)], waitStyle: []string{"stream", "poll", "free", "item"}[random.IntN(4)],
	}
	phaseIndex, isMPIJob := int(seed%bottleneckKindCount), seed%bottleneckKindCount == bottleneckKindCount-1
	if isMPIJob {
		phaseIndex = random.IntN(bottleneckKindCount - 1)
	}
	slowLoop := baseLoop
	var scenario bottleneckScenario
	switch phaseIndex {
	case 0:
		slowLoop.kernelTime, scenario = bottleneckDuration, bottleneckScenario{name: "kernels", expectedVerdict: report.WaitingForGPU, expectedSite: "run_model"}
	case 1:
		slowLoop.copyBytes, scenario = convertToBytes(bottleneckDuration), bottleneckScenario{name: "copies", expectedVerdict: report.CopyBound, expectedSite: "set_tensor"}
	case 2:
		slowLoop.computeTime, scenario = bottleneckDuration, bottleneckScenario{name: "computing", expectedVerdict: report.HostBound, expectedSite: "preprocess"}
	default:
		slowLoop.sleepTime, scenario = bottleneckDuration, bottleneckScenario{name: "sleeping", expectedVerdict: report.HostBound, expectedSite: "load_batch"}
	}
	if scenario.loops = []trainingLoop{slowLoop}; isMPIJob {
		scenario.name, scenario.loops = "slow rank with "+scenario.name, slices.Repeat([]trainingLoop{baseLoop}, 2+random.IntN(2))
		scenario.slowRank = random.IntN(len(scenario.loops))
		scenario.loops[scenario.slowRank] = slowLoop
	}
	return scenario
}

// diagnosis classifies the report of a [bottleneckScenario].
type diagnosis string

const (
	diagnosisCorrect      diagnosis = "correct"
	diagnosisInconclusive diagnosis = "inconclusive"
	diagnosisIncorrect    diagnosis = "incorrect"
)

// diagnose records scenario, and compares its verdict and first site with the expected ones. For a job they are those of the straggler.
func (scenario bottleneckScenario) diagnose(t testing.TB) (diagnosis, *report.Result) {
	t.Helper()
	classify := func(verdict report.VerdictKind, site *report.HostSite) diagnosis {
		switch {
		case verdict == report.Inconclusive:
			return diagnosisInconclusive
		case verdict == scenario.expectedVerdict && site != nil && site.Function == scenario.expectedSite:
			return diagnosisCorrect
		}
		return diagnosisIncorrect
	}
	if len(scenario.loops) == 1 {
		result := recordLoopReport(t, scenario.loops[0])
		if result.Host.Samples == 0 {
			return diagnosisInconclusive, result
		}
		return classify(result.Verdict.Kind, new(getFirstSite(result))), result
	}
	switch result := recordRanksReport(t, scenario.loops); {
	case result.Straggler == nil:
		return diagnosisInconclusive, result
	case result.Straggler.Rank != fmt.Sprint(scenario.slowRank):
		return diagnosisIncorrect, result
	default:
		return classify(result.Straggler.Verdict, result.Straggler.Site), result
	}
}

// getFirstSite returns the first row of result's host time, or the zero value.
func getFirstSite(result *report.Result) report.HostSite {
	if len(result.Host.Sites) == 0 {
		return report.HostSite{}
	}
	return result.Host.Sites[0]
}

// formatReportSummary returns the start of the text of result, which was decoded from JSON.
func formatReportSummary(result *report.Result) string {
	summary, _, _ := strings.Cut(text.RenderReport(result, 5), "\nTop kernels")
	return summary
}

func TestReportIdentifiesInjectedBottleneck(t *testing.T) {
	for seed := range uint64(bottleneckKindCount) {
		scenario := generateBottleneck(seed)
		t.Run(scenario.name, func(t *testing.T) {
			if actual, result := scenario.diagnose(t); actual != diagnosisCorrect {
				t.Errorf("the report of %+v is %s, expected it to be correct:\n%s", scenario, actual, formatReportSummary(result))
			}
		})
	}
}

// BenchmarkInjectedBottlenecks diagnoses the workload of one seed per iteration: run it with -benchtime 100x. The targets are at least 95%
// right, and none incorrect.
func BenchmarkInjectedBottlenecks(b *testing.B) {
	diagnosisCounts := map[diagnosis]int{}
	for seed := uint64(0); b.Loop(); seed++ {
		scenario := generateBottleneck(seed)
		actual, result := scenario.diagnose(b)
		if diagnosisCounts[actual]++; actual != diagnosisCorrect {
			fmt.Fprintf(os.Stderr, "seed %d, %+v, is %s:\n%s\n", seed, scenario, actual, formatReportSummary(result)) // b.Log truncates
		}
	}
	for _, outcome := range []diagnosis{diagnosisCorrect, diagnosisInconclusive, diagnosisIncorrect} {
		b.ReportMetric(float64(diagnosisCounts[outcome]), string(outcome))
	}
	if diagnosisCounts[diagnosisIncorrect] > 0 {
		b.Errorf("%d of %d reports are incorrect, expected none", diagnosisCounts[diagnosisIncorrect], b.N)
	}
}
