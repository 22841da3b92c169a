package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
	"github.com/roctap/roctap/rocpd"
)

// A tracer is one of roctap's interfaces, or a reference tracer.
type tracer struct {
	name string
	// attach returns once the probes on calls are attached.
	attach func(b *testing.B, g *generator, calls []callSpec) *session
	// framePointers is set if the generator must be built with frame pointers.
	framePointers bool
}

// noBudgetFlag makes top and serve trace every call, as the other interfaces do. BenchmarkFlood measures their default.
const noBudgetFlag = "--max-overhead=none"

// roctap's interfaces.
var (
	record  = tracer{name: "record", attach: attachRecord}
	top     = tracer{name: "top", attach: attachTop}
	serve   = tracer{name: "serve", attach: attachServe}
	library = tracer{name: "library", attach: attachLibrary}
)

func (t tracer) start(b *testing.B, g *generator, calls ...callSpec) *session {
	g.totals = callTotals{}
	s := t.attach(b, g, calls)
	if s.Run != nil {
		g.moveToOtherCPUs(b, s.PID)
	}
	return s
}

// A session is a running tracer.
type session struct {
	*tracetest.Run
	cmd          *exec.Cmd
	startupTime  time.Duration
	databasePath string // the path of the recording, if any
	// finish stops the tracer and returns its recorded and expected counts. The first count is the primary one.
	finish func() []eventCount
}

// An eventCount shows whether a tracer's low overhead is due to dropped events.
type eventCount struct {
	metric                       string
	recordedCount, expectedCount int
}

// startSession starts cmd and waits for a line on its standard error that contains readyText.
func startSession(b *testing.B, cmd *exec.Cmd, readyText string) *session {
	s := &session{cmd: cmd}
	start := time.Now()
	s.Run = tracetest.StartCommand(b, cmd)
	b.Cleanup(func() { // runs before the process is killed, so that it can clean up
		_ = cmd.Process.Signal(syscall.SIGINT) // it has usually exited
		s.Wait(b)
	})
	s.WaitForStderr(b, readyText)
	s.startupTime = time.Since(start)
	return s
}

func (s *session) wait(b *testing.B) tracetest.Result {
	result := s.Wait(b)
	if result.ExitStatus != 0 {
		b.Fatalf("%s failed: %v", s.cmd.Path, result)
	}
	return result
}

// interrupt stops the tracer with SIGINT, and returns its standard output.
func (s *session) interrupt(b *testing.B) string {
	s.Signal(b, syscall.SIGINT)
	return s.wait(b).Stdout
}

const tracingLine = "roctap: tracing"

func startRoctap(b *testing.B, g *generator, cmd *exec.Cmd) *session {
	cmd.Args = append(cmd.Args, "-p", strconv.Itoa(g.pid), "--sysroot", g.sysroot)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGINT}
	return startSession(b, cmd, tracingLine)
}

func attachRecord(b *testing.B, g *generator, _ []callSpec) *session { return startRecording(b, g) }

func startRecording(b *testing.B, g *generator, flags ...string) *session {
	prefix := filepath.Join(b.TempDir(), "run")
	s := startRoctap(b, g, tracetest.NewCommand(b, append([]string{"record", "-o", prefix}, flags...)...))
	s.databasePath = prefix + ".db"
	s.finish = func() []eventCount {
		s.interrupt(b)
		return countRecordedEvents(b, s.databasePath, g)
	}
	return s
}

// countRecordedEvents counts, in the recording at path, the generator's calls and each attribute that the targets
// require.
func countRecordedEvents(b *testing.B, path string, g *generator) []eventCount {
	var copyCount, copiedBytes, waitCount, nestedCallCount, knownGPUCount, enginePathCount, pinnedSourceCount, completionCount, completeStackCount, collectiveCount, allocationCallCount, rangeCallCount, launchCount int
	nestedFunctions := g.listNestedFunctions()
	stackDepths, distinctStacks := map[event.StackID]int{}, map[event.StackID]bool{}
	testbed.RequireNoError(b, rocpd.Replay(path, event.Each(func(e any) error {
		switch e := e.(type) {
		case *event.Stack:
			for _, frame := range e.Frames {
				stackDepths[e.ID] += boolToInt(frame.Function == "descend")
			}
		case *event.Call:
			nestedCallCount += boolToInt(e.Parent != 0 && slices.Contains(nestedFunctions, e.Function))
			waitCount += boolToInt(e.Function == idleWait.function)
			collectiveCount += boolToInt(e.Function == collectiveFunction && stackDepths[e.Stack] == g.stackDepth && e.Collective.Communicator.Known)
			allocationCallCount += boolToInt(e.Allocation != nil && stackDepths[e.Stack] == g.stackDepth)
			launchCount += boolToInt(e.Role == event.RoleLaunch && stackDepths[e.Stack] == g.stackDepth)
			if e.IsCopy {
				copyCount++
				copiedBytes += int(e.Bytes.Value)
				completeStackCount += boolToInt(stackDepths[e.Stack] == g.stackDepth)
				distinctStacks[e.Stack] = true
				knownGPUCount += boolToInt(e.Dst.GPU.Known)
				enginePathCount += boolToInt(e.Path == event.Engine)
				pinnedSourceCount += boolToInt(e.Function == pinnedCopy.function && e.Src.Memory == event.Pinned && e.Dst.Memory == event.Device)
				completionCount += boolToInt(e.Function == pinnedCopy.function && e.Transfer.Timing != event.TimingUnknown)
			}
		case *event.Range:
			rangeCallCount += 1 + boolToInt(e.End > e.Start)
		case *event.Completion:
			completionCount++
		case *event.ShortWaits:
			waitCount += int(e.Calls)
		}
		return nil
	})))
	expectedStackCount := min(g.stackCount, g.totals.copyCount) // a lower bound: each function has its own stacks
	return []eventCount{
		{"copies", copyCount, g.totals.copyCount},
		{"bytes", copiedBytes, g.totals.copiedBytes},
		{"waits", waitCount, g.totals.waitCount},
		{"complete stacks", completeStackCount, g.totals.copyCount},
		{"distinct stacks", min(len(distinctStacks), expectedStackCount), expectedStackCount},
		{"nested calls", nestedCallCount, g.totals.nestedCallCount},
		{"GPUs of pinned copies", knownGPUCount, g.totals.nestedCallCount},
		{"paths of pinned copies", enginePathCount, g.totals.nestedCallCount},
		{"memory kinds of pinned copies", pinnedSourceCount, g.totals.nestedCallCount},
		{"completions", completionCount, g.totals.nestedCallCount},
		{"collectives", collectiveCount, g.totals.collectiveCount},
		{"allocations and frees", allocationCallCount, g.totals.allocationCallCount},
		{"ROCTx calls", rangeCallCount, g.totals.rangeCallCount},
		{"launches", launchCount, g.totals.launchCount},
	}
}

func boolToInt(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func attachTop(b *testing.B, g *generator, _ []callSpec) *session {
	s := startRoctap(b, g, tracetest.NewCommand(b, "top", "--json", noBudgetFlag))
	s.finish = func() []eventCount {
		frames := slices.Collect(strings.Lines(s.interrupt(b)))
		var lastFrame report.Frame
		testbed.RequireNoError(b, json.Unmarshal([]byte(frames[len(frames)-1]), &lastFrame))
		return []eventCount{{"copies", int(lastFrame.Total.Copies), g.totals.copyCount}}
	}
	return s
}

// startServe attaches `roctap serve` with flags to g, and returns it with its listen address.
func startServe(b *testing.B, g *generator, flags ...string) (s *session, address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0") // for a free port
	testbed.RequireNoError(b, err)
	testbed.RequireNoError(b, listener.Close())
	address = listener.Addr().String()
	return startRoctap(b, g, tracetest.NewCommand(b, append([]string{"serve", "--web.listen-address", address}, flags...)...)), address
}

func attachServe(b *testing.B, g *generator, _ []callSpec) *session {
	s, address := startServe(b, g, noBudgetFlag)
	s.finish = func() []eventCount {
		copiedBytes := 0
		for start := time.Now(); copiedBytes < g.totals.copiedBytes && time.Since(start) < 5*time.Second; {
			time.Sleep(250 * time.Millisecond) // the poll interval; the last copies may still be buffered
			copiedBytes = sumMatches(b, `(?m)^roctap_copy_bytes_total.* (\S+)$`, scrapeMetrics(b, address))
		}
		s.interrupt(b)
		return []eventCount{{"bytes", copiedBytes, g.totals.copiedBytes}}
	}
	return s
}

func scrapeMetrics(b *testing.B, address string) string {
	response, err := http.Get(fmt.Sprintf("http://%s/metrics", address))
	testbed.RequireNoError(b, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testbed.RequireNoError(b, err)
	return string(body)
}

func attachLibrary(b *testing.B, g *generator, _ []callSpec) *session {
	program := filepath.Join(testbed.RepositoryRoot(), ".build", "bench", "library") // go build relinks it only if it is stale
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, "./testdata/library").CombinedOutput(); err != nil {
		b.Fatalf("build testdata/library: %v\n%s", err, output)
	}
	s := startRoctap(b, g, exec.Command(program))
	s.finish = func() []eventCount {
		return []eventCount{{"copies", sumMatches(b, `(\d+) copies`, s.interrupt(b)), g.totals.copyCount}}
	}
	return s
}

// sumMatches sums the numbers that the single capture group of pattern matches in output.
func sumMatches(b *testing.B, pattern, output string) (sum int) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(output, -1) {
		value, err := strconv.ParseFloat(strings.ReplaceAll(match[1], ",", ""), 64)
		testbed.RequireNoError(b, err)
		sum += int(value)
	}
	return sum
}
