package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/testbed"
)

// The reference tracers are configured as a typical user would: they probe the entry and the return of each export.
var (
	bpftraceFP = tracer{name: "bpftrace/fp", attach: attachBpftrace, framePointers: true}
	bpftrace   = tracer{name: "bpftrace", attach: attachBpftrace}
	perf       = tracer{name: "perf", attach: attachPerf}
)

// An export is a function that the reference tracers probe.
type export struct {
	library, function string
	layer             string // "outer" or "nested"
	bytesExpression   string // a bpftrace expression
}

func (g *generator) listExports(calls []callSpec) (exports []export) {
	for _, call := range calls {
		e := export{g.release.HIP, call.function, "outer", "arg2"}
		if strings.HasPrefix(call.function, "hsa_") {
			e.library = g.release.HSA
		}
		if call.bytes == 0 {
			e.bytesExpression = "(uint64)0"
		}
		exports = append(exports, e)
		if call.async {
			for _, function := range g.listNestedFunctions() {
				exports = append(exports, export{g.release.HSA, function, "nested", "arg4"})
			}
		}
	}
	return exports
}

// probePairFormat is a bpftrace program that sums a function's bytes and time by stack. Its operands are an export's fields.
const probePairFormat = `
uprobe:%[1]s:%[2]s /pid == $1/ { @%[3]s_start[tid] = nsecs; @%[3]s_size[tid] = %[4]s; }
uretprobe:%[1]s:%[2]s /@%[3]s_start[tid]/ {
	$stack = ustack;
	@%[3]s_bytes[$stack] = sum(@%[3]s_size[tid]);
	@%[3]s_ns[$stack] = sum(nsecs - @%[3]s_start[tid]);
	_ = delete(@%[3]s_start, tid);
}`

// exitProbeFormat stops bpftrace, which misses a SIGINT between two of its polls. It clears a map, as stacks are slow to
// print.
const exitProbeFormat = `uprobe:%s:%s { clear(@outer_ns); exit(); }`

func attachBpftrace(b *testing.B, g *generator, calls []callSpec) *session {
	var program string
	for _, e := range g.listExports(calls) {
		program += fmt.Sprintf(probePairFormat, e.library, e.function, e.layer, e.bytesExpression)
	}
	program += fmt.Sprintf(exitProbeFormat, g.release.HIP, eventQuery.function)
	return startBpftrace(b, g, program, len(calls)*g.stackCount, func(mapDump string) []eventCount {
		counts := []eventCount{
			{"bytes", sumMatches(b, `@outer_bytes\[[^\]]*\]: (\d+)`, mapDump), g.totals.copiedBytes},
			{"nested bytes", sumMatches(b, `@nested_bytes\[[^\]]*\]: (\d+)`, mapDump), g.totals.nestedBytes},
		}
		if g.framePointers {
			completeStackBytes := sumMatches(b, `@outer_bytes\[[^\]]*run_worker[^\]]*\]: (\d+)`, mapDump)
			counts = append(counts, eventCount{"bytes with complete stacks", completeStackBytes, g.totals.copiedBytes})
		}
		return counts
	})
}

// startBpftrace runs program, which must exit at a call of [eventQuery], on g. stackCount is the number of stacks in a map,
// and countEvents parses the maps that bpftrace prints.
func startBpftrace(b *testing.B, g *generator, program string, stackCount int, countEvents func(mapDump string) []eventCount) *session {
	pid := strconv.Itoa(g.pid)
	prefix := filepath.Join(testbed.RepositoryRoot(), ".build", "bpftrace") // Debian sid's, which needs its own glibc
	const mountTracefs = `mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing`
	cmd := exec.Command("sh", "-c", mountTracefs+` && exec "$@"`, "sh",
		prefix+"/lib/ld-linux-x86-64.so.2", "--library-path", prefix+"/lib", prefix+"/bin/bpftrace", "--no-warnings", "-p", pid, "-e", program, pid)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS} // Go also makes every mount private
	cmd.Env = append(os.Environ(), "BPFTRACE_CACHE_USER_SYMBOLS=PER_PROGRAM",
		fmt.Sprint("BPFTRACE_MAX_MAP_KEYS=", 4096+stackCount))
	s := startSession(b, cmd, "Attached ")
	s.finish = func() []eventCount {
		g.runBursts(b, eventQuery, 1, 1)
		return countEvents(s.wait(b).Stdout)
	}
	return s
}

// attachPerf starts perf, which collects one stack per outer call, as roctap does.
func attachPerf(b *testing.B, g *generator, calls []callSpec) *session {
	eventGroup := fmt.Sprint("roctap_bench_", g.pid)
	dataPath := filepath.Join(b.TempDir(), "perf.data")
	args := []string{"-p", strconv.Itoa(g.pid), "-o", dataPath, "--call-graph", "dwarf", "--mmap-pages", "64M", "--no-buildid-cache", "--no-bpf-event"}
	var definitions string
	for _, e := range g.listExports(calls) {
		location := fmt.Sprintf("%s:%#x", e.library, e.findOffset(b))
		definitions += fmt.Sprintf("p:%[1]s/%[2]s %[3]s\nr:%[1]s/%[2]s_return %[3]s\n", eventGroup, e.function, location)
		entryEvent := eventGroup + ":" + e.function
		const noStack = "/call-graph=no/"
		args = append(args, "-e", entryEvent+"_return"+noStack)
		if e.layer == "nested" {
			entryEvent += noStack
		}
		args = append(args, "-e", entryEvent)
	}
	script, err := filepath.Abs("testdata/perf.sh")
	testbed.RequireNoError(b, err)
	cmd := exec.Command(script, append([]string{eventGroup, definitions}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS} // Go also makes every mount private
	s := startSession(b, cmd, "perf: tracing")
	s.finish = func() []eventCount {
		defer os.Remove(dataPath) // hundreds of megabytes, whose writeback would disturb the next phase
		hitCount := g.totals.copyCount + g.totals.nestedCallCount + g.totals.waitCount*boolToInt(slices.Contains(calls, idleWait))
		return []eventCount{{"samples", sumMatches(b, `\((\d+) samples\)`, s.wait(b).Stderr), 2 * hitCount}}
	}
	return s
}

func (e export) findOffset(b *testing.B) uint64 {
	file := openELF(b, e.library)
	symbol, exported := file.LookupExport(e.function)
	offset, inFile := file.AddressToOffset(symbol.Address)
	if !exported || !inFile {
		b.Fatalf("%s does not export %s", e.library, e.function)
	}
	return offset
}

func openELF(b *testing.B, path string) *elffile.File {
	contents, err := os.Open(path)
	testbed.RequireNoError(b, err)
	b.Cleanup(func() { contents.Close() })
	file, err := elffile.New(contents)
	testbed.RequireNoError(b, err)
	return file
}
