package rocpd

import (
	"syscall"
	"testing"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

// copyGenerator generates one thread's copies from pinned memory, each with a nested HSA call if hasNestedCall is set.
type copyGenerator struct {
	hasNestedCall bool
	batch         event.Batch
	lastID        event.CallID
	now           event.Time
}

const copiesPerBatch = 1000

func startCopyGenerator(t testing.TB, writer *Writer, hasNestedCall bool) *copyGenerator {
	t.Helper()
	testbed.RequireNoError(t, writer.Consume(&event.Batch{
		Recording: eventtest.NewRecording(),
		Processes: []event.Process{{ID: 1, PID: 1234567, Name: "python3"}},
		Threads:   []event.Thread{{ID: 1, Process: 1, TID: 1234568}},
		Stacks:    []event.Stack{{ID: 1, Frames: []event.Frame{{Function: "main"}}}},
	}))
	return &copyGenerator{hasNestedCall: hasNestedCall, now: event.Time(24 * time.Hour)}
}

func (g *copyGenerator) generateBatch() *event.Batch {
	g.batch.Reset()
	for i := range uint64(copiesPerBatch) {
		g.lastID, g.now = g.lastID+2, g.now+5000
		call := event.Call{
			ID: g.lastID, Thread: 1, Function: "hsa_amd_memory_async_copy", Role: event.RoleCopy, Outcome: event.Succeeded,
			Parent: g.lastID - 1, Start: g.now + 1000, End: g.now + 2000, Bytes: event.Known(4096 + 64*i),
			Src: event.End{Address: 0x7f12_9000_0000 + 64*i, Memory: event.Pinned, MemoryEvidence: event.ByMapping},
			Dst: event.End{
				Address: 0x7e34_c000_0000 + 64*i, Memory: event.Device, MemoryEvidence: event.ByMapping,
				GPU: event.Known[agents.ID](2), GPUEvidence: event.ByMapping,
			},
		}
		if g.hasNestedCall {
			g.batch.Calls = append(g.batch.Calls, call)
		}
		call.ID, call.Parent, call.Function, call.Stack, call.Start, call.End = call.Parent, 0, "hipMemcpyAsync", 1, g.now, g.now+3000
		call.IsCopy, call.Path, call.Stream, call.Declared = true, event.Engine, event.Known[uint64](0x55d0_0000_1000), event.HostToDevice
		call.Transfer = event.Transfer{Start: g.now + 1000, End: g.now + 9000, Timing: event.UpperBound}
		call.Machine = event.MachineState{
			CPU: event.Known[uint16](113), CPUMHz: event.Known[uint16](3400),
			GPUBusyPercent: event.Known[uint16](97), GPUMHz: event.Known[uint16](1700),
		}
		g.batch.Calls = append(g.batch.Calls, call)
	}
	g.batch.Watermark = g.now
	return &g.batch
}

func readCPUSeconds(b *testing.B) float64 {
	var usage syscall.Rusage
	testbed.RequireNoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

func runCopyBenchmarks(b *testing.B, run func(b *testing.B, hasNestedCall bool)) {
	b.Run("copy", func(b *testing.B) { run(b, false) })
	b.Run("copy with nested call", func(b *testing.B) { run(b, true) })
}

func BenchmarkWrite(b *testing.B) {
	runCopyBenchmarks(b, func(b *testing.B, hasNestedCall bool) {
		writer, _ := createWriter(b)
		generator, startCPUSeconds := startCopyGenerator(b, writer, hasNestedCall), readCPUSeconds(b)
		b.ReportAllocs()
		for b.Loop() {
			testbed.RequireNoError(b, writer.Consume(generator.generateBatch()))
		}
		testbed.RequireNoError(b, writer.Close())
		copyCount := float64(b.N * copiesPerBatch)
		b.ReportMetric(copyCount/(readCPUSeconds(b)-startCPUSeconds), "copies/cpu-s")
		b.ReportMetric(float64(writer.Size())/copyCount, "bytes/copy")
	})
}

func BenchmarkReplay(b *testing.B) {
	const batchCount = 100
	runCopyBenchmarks(b, func(b *testing.B, hasNestedCall bool) {
		writer, path := createWriter(b)
		generator := startCopyGenerator(b, writer, hasNestedCall)
		for range batchCount {
			testbed.RequireNoError(b, writer.Consume(generator.generateBatch()))
		}
		testbed.RequireNoError(b, writer.Close())
		startCPUSeconds := readCPUSeconds(b)
		b.ReportAllocs()
		for b.Loop() {
			testbed.RequireNoError(b, Replay(path, event.Tee()))
		}
		b.ReportMetric(float64(b.N*batchCount*copiesPerBatch)/(readCPUSeconds(b)-startCPUSeconds), "copies/cpu-s")
	})
}
