package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

// buildServerStream returns a stream that populates every section of the report.
func buildServerStream(tokenCount int) *streamBuilder {
	const packageDirectory = "/venv/lib/python3.12/site-packages/"
	s := newStreamBuilder()
	s.cpuMHz = event.Known[uint16](3100)
	serve, main := newPythonFrame("serve", "/srv/app.py", 40), newPythonFrame("<module>", "/srv/app.py", 61)
	s.setStack("hipMalloc", newPythonFrame("load", "/srv/app.py", 11), main)
	s.addAllocation(2 << 30)
	s.addFree(*s.addAllocation(1 << 30))
	s.addRange("load", func() {
		s.setStack("hipMemcpyAsync", newPythonFrame("load", "/srv/app.py", 12), main)
		for i := range uint64(12) {
			s.sampleCall(s.addCopy("hipMemcpyAsync", newPageableEndpoint(0x1000), newGPUEndpoint(gpu0), (32+i)<<20, 4*ms, relativeTransfer{event.UpperBound, 10 * us, 4 * ms}), event.GPUCopy)
		}
	})
	for _, caller := range []event.Frame{serve, newPythonFrame("warm_up", "/srv/app.py", 25)} {
		s.setStack("hipMemcpyWithStream", newPythonFrame("sample", packageDirectory+"vllm/sampler.py", 212), newPythonFrame("answer", "/srv/app.py", 33), caller, main)
		start := s.now
		for i := range tokenCount {
			s.addCopy("hipMemcpyWithStream", newGPUEndpoint(gpu0), newPageableEndpoint(0x2000), 8, 300*us, relativeTransfer{event.Estimate, 280 * us, 300 * us})
			if gpuState, found := map[int]event.GPUState{tokenCount*9/10 - 1: event.GPUKernel, tokenCount - 1: event.GPUCopy}[i]; found {
				s.sampleHost(start, event.ThreadInCopy, "hipMemcpyWithStream", gpuState)
				s.sampleGPU(gpu0, start, gpuState)
				start = s.now
			}
		}
		tokenCount /= 3
	}
	s.setStack("hipMemcpyPeerAsync", newPythonFrame("share", "/srv/app.py", 52), main)
	s.addCopy("hipMemcpyPeerAsync", newGPUEndpoint(gpu0), newGPUEndpoint(gpu1), 400e6, 9*us, relativeTransfer{event.Measured, 20 * us, 10020 * us})
	s.addCopy("hipMemcpyPeerAsync", event.End{}, newGPUEndpoint(gpu1), 1<<20, 9*us, relativeTransfer{})
	s.setStack("hipStreamSynchronize", serve, main)
	s.sampleCall(s.addCall("hipStreamSynchronize", event.RoleWait, 200*ms), event.GPUKernel)
	s.addCall("hipGraphLaunch", event.RoleGraphLaunch, 30*us)
	s.addCall("hipMemsetAsync", event.RoleFill, 5*us).Bytes = event.Known[uint64](1 << 20)
	s.addCall("hipMemcpy", event.RoleCopy, us).Outcome = event.Failed
	s.addCall("hipMemcpyAsync", event.RoleCopy, us).Outcome = event.Captured
	s.addHostWork(100*ms, event.ThreadOffCPU, event.GPUIdle, newNativeFrame("recv", "/lib/libc.so.6"), newPythonFrame("read_request", "/srv/app.py", 18), serve, main)

	s.gauges[gpu0] = map[smi.Metric]float64{smi.GFXBusy: 88, smi.GFXClock: 1420, smi.Power: 299, smi.PowerCap: 300, smi.Temperature: 81, smi.PowerThrottle: 1}
	s.setGPUState(gpu1, 60, 1700)
	s.cumulativeCounters[gpu1] = map[smi.Metric]float64{smi.XGMIRead: 9 << 30, smi.XGMIWritten: 8 << 30}
	s.addCounter(event.Counter{Name: event.GPUMemoryAtAttach, Process: 1, Agent: gpu0}, 40<<30, 40<<30)
	s.addCounter(event.Counter{Name: event.TracerTime}, 0.1, 0.13)
	s.addCounter(event.Counter{Name: event.TracerMemory}, 40<<20, 48<<20)
	s.Losses = []event.Loss{{Time: s.now, Kind: event.LostCopies, Count: 3, Bytes: 24}, {Time: s.now, Kind: event.CutStacks, Count: 2}, {Time: s.now, Kind: event.OpaqueLaunches, Count: 1}}
	s.Notices = []event.Notice{{Time: s.now, Process: 1, Text: "has loaded RCCL, which moves data without any copy call"}}
	return s
}

// buildRankStreams returns the streams of four ranks on two nodes. Rank 2 is a straggler.
func buildRankStreams() []*streamBuilder {
	var ranks []*streamBuilder
	for rank := range 4 {
		s := repeatStep(50, func(s *streamBuilder) {
			addUpload(s)
			if rank == 2 {
				s.addHostWork(14*ms, event.ThreadRunning, event.GPUIdle, newPythonFrame("augment", "train.py", 12))
			}
			s.addSampledWait(30, 5*ms, event.GPUKernel)
			s.addCollective("ncclAllReduce", rank, 4)
			s.addSampledWait(32, map[bool]time.Duration{true: ms, false: 15 * ms}[rank == 2], event.GPUCollective)
		}).setGPUState(gpu0, 90, 1700)
		s.Recording.Node.Hostname = fmt.Sprint("node", 9+rank/2)
		s.Recording.WallStart = s.Recording.WallStart.Add(time.Duration(3-rank) * 100 * ms)
		p := &s.Processes[0]
		p.PID, p.Rank, p.Job, p.Pod, p.Container = 100+rank, fmt.Sprint(rank), "7781", fmt.Sprint("pod-", rank/2), strings.Repeat(fmt.Sprint(rank/2), 64)
		ranks = append(ranks, s)
	}
	return ranks
}

// buildGraphStream returns a stream that has only graph launches.
func buildGraphStream() *streamBuilder {
	return repeatStep(3, func(s *streamBuilder) { s.addCall("hipGraphLaunch", event.RoleGraphLaunch, ms) })
}
