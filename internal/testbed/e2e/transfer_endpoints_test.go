package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// transferTrace is a recording, its copies paired with the workload's call log, and the simulator's packet log.
type transferTrace struct {
	*tracetest.Recording
	workload *testbed.Workload
	copies   []tracetest.CallPair
	packets  []testbed.Transfer
}

// traceScript calls [traceTransfers] for the script s on release r.
func traceScript(t testing.TB, r testbed.Release, s *testbed.Script, attachPoint testbed.PausePoint, options ...testbed.Option) transferTrace {
	t.Helper()
	s.JoinThreads()
	return traceTransfers(t, r.NewScriptWorkload(t, s, append(options, testbed.PauseAt(attachPoint, testbed.PointDone))...), attachPoint)
}

// traceTransfers records w from its pause at attachPoint to its pause at PointDone, and matches the recording with its call log.
func traceTransfers(t testing.TB, w *testbed.Workload, attachPoint testbed.PausePoint) transferTrace {
	t.Helper()
	return traceTransfersWithDriver(t, w, attachPoint, func(_ *tracetest.Run, process *testbed.Process) { process.Resume(t) })
}

// traceTransfersWithDriver is [traceTransfers] for a workload with further pauses.
// driveWorkload must resume it from each pause before PointDone.
func traceTransfersWithDriver(t testing.TB, w *testbed.Workload, attachPoint testbed.PausePoint, driveWorkload func(*tracetest.Run, *testbed.Process)) transferTrace {
	t.Helper()
	process := w.Start(t)
	process.WaitForPause(t, attachPoint)
	earlierCallCount := len(w.ReadCalls(t))
	run := tracetest.AttachToWorkload(t, w, process.PID, "-F", "0")
	driveWorkload(run, process)
	process.WaitForPause(t, testbed.PointDone)
	result := transferTrace{Recording: run.StopRecording(t), workload: w, packets: w.ReadTransfers(t)}
	result.copies = slices.DeleteFunc(result.RequireCalls(t, w.ReadCalls(t)[earlierCallCount:]), func(p tracetest.CallPair) bool { return !p.Recorded.IsCopy })
	process.Wait(t)
	return result
}

// findGPUIndex returns the index in the sysroot's GPUs of the agent with the given id, or -1.
func (r transferTrace) findGPUIndex(id agents.ID) int {
	agent, _ := agents.List(r.Recording.Recording.Agents).ByID(id)
	return slices.IndexFunc(r.workload.Sysroot.GPUs, func(g testbed.GPU) bool { return g.PCIAddress == agent.PCIAddress })
}

// assertNoWrongEndpoints checks that no copy has a wrong endpoint. unknownGPUCount is the number of copies that lack
// only the GPU of hipMemMap memory, and unknownCount that of the other copies with an incompletely known endpoint.
func (r transferTrace) assertNoWrongEndpoints(t *testing.T) (unknownCount, unknownGPUCount int) {
	t.Helper()
	for _, pair := range r.copies {
		isKnown, hasGPU := true, true
		for expected, got := range map[*testbed.Endpoint]event.End{&pair.Expected.Src: pair.Recorded.Src, &pair.Expected.Dst: pair.Recorded.Dst} {
			if expected.Memory == testbed.Virtual && got.Memory == event.Device {
				hasGPU = hasGPU && got.GPU.Known
			} else {
				isKnown = isKnown && (got.Memory.OnHost() || got.GPU.Known)
			}
			if got.Memory != event.MemoryUnknown && got.Memory.OnHost() == expected.Memory.IsDevice() ||
				got.GPU.Known && r.findGPUIndex(got.GPU.Value) != expected.GPU ||
				got.Memory == event.Pinned && expected.Memory == testbed.Pageable ||
				got.Memory == event.Pageable && expected.Memory != testbed.Pageable {
				t.Errorf("%s of %d bytes: expected the endpoint %+v, got %+v", pair.Expected.Function, pair.Expected.Bytes, *expected, got)
			}
		}
		if !isKnown {
			unknownCount++
			t.Logf("%s to %s is recorded only as %s to %s", pair.Expected.Src.Memory, pair.Expected.Dst.Memory, pair.Recorded.Src.Memory, pair.Recorded.Dst.Memory)
		} else if !hasGPU {
			unknownGPUCount++
		}
	}
	return unknownCount, unknownGPUCount
}

// findPackets returns the simulator's packets for call, whose size must be unique. It finds none if the runtime split the copy.
func (r transferTrace) findPackets(call testbed.ExpectedCall) (packets []testbed.Transfer) {
	for _, packet := range r.packets {
		if packet.Bytes == call.Bytes && packet.Start >= call.Start {
			packets = append(packets, packet)
		}
	}
	return packets
}

// assertCompletions checks that no recorded transfer ends before its packet, and that no upper bound starts after it.
// It returns the number of copies checked, which are those with a transfer time and exactly one packet.
func (r transferTrace) assertCompletions(t *testing.T) (checkedCount int) {
	t.Helper()
	for _, pair := range r.copies {
		got, packets := pair.Recorded.Transfer, r.findPackets(pair.Expected)
		if got.Timing == event.TimingUnknown || len(packets) != 1 {
			continue
		}
		checkedCount++
		if expected := packets[0]; int64(got.End) < expected.End || got.Timing == event.UpperBound && int64(got.Start) > expected.Start {
			t.Errorf("%+v\nran from %d to %d, but has the transfer %+v", pair.Expected, expected.Start, expected.End, got)
		}
	}
	return checkedCount
}

// No endpoint or transfer time may be wrong. A mapping lookup fails while another thread holds mmap_lock, so a
// multithreaded program may have any number of unknown endpoints. In a single-threaded one, only the runtime's threads and changes
// of probes take that lock, which rarely affects one copy.
func TestCopyEndpointsForRandomPrograms(t *testing.T) {
	const smallCopiesBypassHSA = "GPU_FORCE_BLIT_COPY_SIZE=16"
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		for seed, setting := range []struct {
			name        string
			attachPoint testbed.PausePoint
			gpuCount    int
			env         []string
		}{
			{"early", testbed.PointStart, 2, []string{smallCopiesBypassHSA, "HIP_VISIBLE_DEVICES=1,0"}},
			{"late", testbed.PointReady, 2, []string{"ROCR_VISIBLE_DEVICES=1,0"}},
			{"late with blits", testbed.PointReady, 2, []string{smallCopiesBypassHSA}},
			{"late with blits on one GPU", testbed.PointReady, 1, []string{smallCopiesBypassHSA, "HIP_VISIBLE_DEVICES=1"}},
		} {
			for _, threadCount := range []int{1, 3} {
				t.Run(fmt.Sprintf("%s threads=%d", setting.name, threadCount), func(t *testing.T) {
					script := release.GenerateScript(uint64(seed), testbed.RandomConfig{GPUs: setting.gpuCount, Threads: threadCount, Copies: 100})
					r := traceScript(t, release, script, setting.attachPoint, testbed.WithEnv(setting.env...))
					unknownCount, unknownGPUCount := r.assertNoWrongEndpoints(t)
					// With several GPUs, memory that was mapped before the attach may have an unknown GPU: see docs/internals/endpoints.md.
					if setting.gpuCount > 1 && setting.attachPoint != testbed.PointStart {
						unknownGPUCount = 0
					}
					if threadCount == 1 && (unknownCount > 1 || unknownGPUCount > 0) {
						t.Errorf("of %d copies, %d have an unknown endpoint and %d an unknown GPU, expected at most 1 and none",
							len(r.copies), unknownCount, unknownGPUCount)
					}
					r.assertCompletions(t)
					r.assertCreatedStreamsAreTimed(t)
				})
			}
		}
	})
}

// assertCreatedStreamsAreTimed checks that each single-packet copy on a stream that the script created has a transfer
// time. Each thread of a random script finally waits for its streams, which bounds these copies even without a poll.
func (r transferTrace) assertCreatedStreamsAreTimed(t *testing.T) {
	t.Helper()
	const perThreadStreamHandle = 2 // the highest handle of a default stream
	copyCount := 0
	for _, pair := range r.copies {
		if pair.Expected.Stream <= perThreadStreamHandle || len(r.findPackets(pair.Expected)) != 1 {
			continue
		}
		copyCount++
		if pair.Recorded.Transfer.Timing == event.TimingUnknown {
			t.Errorf("%+v has no transfer time, although a wait for its stream follows it", pair.Recorded)
		}
	}
	if copyCount == 0 {
		t.Error("the script has no single-packet copy on a created stream")
	}
}

func TestCopyEndpointsForAllFunctions(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		sysrootOption := testbed.WithSysroot(testbed.NewSysroot(t, testbed.Machine{GPUs: 2, SmallBAR: true}))
		w := release.NewWorkload(t, "everycall", sysrootOption, testbed.WithDelay(time.Millisecond), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
		r := traceTransfers(t, w, testbed.PointReady)
		r.assertNoWrongEndpoints(t)
		if checkedCount := r.assertCompletions(t); checkedCount < 20 {
			t.Errorf("%d of %d completions could be checked, expected at least 20", checkedCount, len(r.copies))
		}
		for _, pair := range r.copies {
			if pair.Expected.Bytes > 0 && pair.Recorded.Direction() != event.Direction(pair.Expected.Direction()) {
				t.Errorf("%s: expected the direction %s, got %s", pair.Expected.Function, pair.Expected.Direction(), pair.Recorded.Direction())
			}
		}
	})
}

func TestCopyPathsAndPinning(t *testing.T) {
	const largeBytes = 4 << 20
	cases := []struct {
		memory   testbed.MemoryKind
		bytes    int
		expected event.Memory
		path     event.Path
	}{
		{testbed.Pinned, 100_000, event.Pinned, event.Engine},
		{testbed.Pageable, 100_000, event.Pageable, event.Staged},
		{testbed.Pageable, largeBytes, event.Pageable, event.Engine},
		{testbed.Registered, 100_000, event.Pinned, event.Engine},
		{testbed.Device, 100_000, event.Device, event.NoHSACopy},
	}
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		var s testbed.Script
		device := s.Alloc(testbed.Device, 1, largeBytes)
		var destinations []testbed.Buffer
		for _, c := range cases {
			destinations = append(destinations, s.Alloc(c.memory, 1, largeBytes))
		}
		s.MarkReady()
		for i, c := range cases {
			s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: destinations[i], Src: device, Bytes: c.bytes, Kind: testbed.KindDefault})
		}
		r := traceScript(t, release, &s, testbed.PointReady)
		r.assertNoWrongEndpoints(t)
		for i, c := range cases {
			if c.memory == testbed.Registered && release.Major < 7 {
				c.expected = event.Host // these releases call madvise on their own blocks, so its absence is inconclusive
			}
			if got := r.copies[i].Recorded; got.Dst.Memory != c.expected || got.Path != c.path {
				t.Errorf("%d bytes to %s memory: got %s and %q, expected %s and %q", c.bytes, c.memory, got.Dst.Memory, got.Path, c.expected, c.path)
			}
			if got := r.copies[i].Recorded; c.expected.OnHost() && (got.Transfer.End == 0 || got.Transfer.End > got.End) {
				t.Errorf("a copy to %s memory that blocked until %d has the transfer %+v, expected one that ends by then", c.memory, got.End, got.Transfer)
			}
		}
	})
}

func TestPinnedMemoryOnRenderNodeIsHostMemory(t *testing.T) {
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		var s testbed.Script
		firstHostBuffer, secondHostBuffer, device := s.Alloc(testbed.Pinned, 0, 1<<20), s.Alloc(testbed.Pinned, 0, 1<<20), s.Alloc(testbed.Device, 1, 1<<20)
		s.MarkReady()
		s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: device, Src: firstHostBuffer, Kind: testbed.KindDefault})
		s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: secondHostBuffer, Src: firstHostBuffer})
		r := traceScript(t, release, &s, testbed.PointReady, testbed.WithEnv("HSA_USERPTR_FOR_PAGED_MEM=0"))
		if unknownCount, _ := r.assertNoWrongEndpoints(t); unknownCount > 0 {
			t.Errorf("%d copies have an unknown endpoint, expected none", unknownCount)
		}
	})
}

func forEachReleaseWithVirtualMemory(t *testing.T, test func(*testing.T, testbed.Release)) {
	t.Helper()
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		if release.HasVirtualMemory() {
			test(t, release)
		}
	})
}

// These copies run on the GPU for which the pinned memory was allocated, or bypass HSA.
func TestVirtualMemoryGPUIsInferredFromCreation(t *testing.T) {
	forEachReleaseWithVirtualMemory(t, func(t *testing.T, release testbed.Release) {
		for _, dispatchEnv := range []string{"AMD_DIRECT_DISPATCH=1", "AMD_DIRECT_DISPATCH=0"} {
			var s testbed.Script
			host := s.Alloc(testbed.Pinned, 0, 1<<20)
			s.MarkReady()
			for gpu := range 2 {
				device := s.Alloc(testbed.Virtual, gpu, 1<<20)
				s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: device, Src: host})
				s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: host, Src: device, Bytes: 8})
				s.Free(device)
			}
			r := traceScript(t, release, &s, testbed.PointReady, testbed.WithEnv(dispatchEnv, "GPU_FORCE_BLIT_COPY_SIZE=16", "HIP_VISIBLE_DEVICES=1,0"))
			if unknownCount, unknownGPUCount := r.assertNoWrongEndpoints(t); unknownCount+unknownGPUCount > 0 || len(r.copies) != 4 {
				t.Errorf("with %s, %d of %d copies have an incompletely known endpoint, expected 0 of 4", dispatchEnv, unknownCount+unknownGPUCount, len(r.copies))
			}
		}
	})
}

// This models PyTorch with expandable segments on one of several GPUs, with only copies small enough to bypass HSA.
func TestVirtualMemoryGPUIsKnownForSmallCopy(t *testing.T) {
	forEachReleaseWithVirtualMemory(t, func(t *testing.T, release testbed.Release) {
		var s testbed.Script
		s.SetDevice(1)
		host, device := s.Alloc(testbed.Pinned, 1, 4096), s.Alloc(testbed.Virtual, 1, 4096)
		s.MarkReady()
		s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: device, Src: host})
		r := traceScript(t, release, &s, testbed.PointReady, testbed.WithEnv("GPU_FORCE_BLIT_COPY_SIZE=16"))
		r.assertNoWrongEndpoints(t)
		expected := event.Inferred
		if release.Major >= 7 { // from 7.1.1 the range maps its render node
			expected = event.ByMapping
		}
		if got := r.copies[0].Recorded; got.Direction() != event.HostToDevice || got.Dst.GPUEvidence != expected {
			t.Errorf("the copy is %+v, expected an upload to a GPU with the evidence %s", got, expected)
		}
	})
}
