package queues

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/procmem"
	"github.com/roctap/roctap/internal/target"
)

const (
	// samplePeriod is the mean time between samples. It grows by periodPerQueue for many queues, which bounds the CPU usage,
	// up to maxSamplePeriod. Each interval is random, between half and one and a half periods, to avoid aliasing.
	samplePeriod, periodPerQueue, maxSamplePeriod = 12500 * time.Microsecond, 625 * time.Microsecond, 20 * time.Millisecond
	// idlePeriod is the period once no process has been active for idleTimeout.
	idlePeriod, idleTimeout = 50 * time.Millisecond, 2 * time.Second

	processListInterval = 25 * time.Millisecond
	// startTimeout and stopTimeout are the longest waits for the inspectors' first and last work.
	startTimeout, stopTimeout = 5 * time.Second, 500 * time.Millisecond
)

// Sampler reads the queues of the processes that use ROCm, for a [Timeline].
type Sampler struct {
	agents           agents.List
	listProcesses    func() []*target.Process
	placement        probe.PlacementProbe
	stopLoop         func() // returns once the last sample has been taken
	inspectorContext context.Context
	stopInspectors   context.CancelFunc

	// These belong to the sampler's goroutine.
	memory         *guardedMemory
	pollers        map[uint32]*processPoller
	pollContext    pollContext
	startTime      event.Time
	lastListTime   event.Time
	lastActiveTime event.Time

	mutex     sync.Mutex
	processes map[uint32]*process // by BPF's id; includes ended processes until the timeline removes them
}

// StartSampler starts a sampler of the running processes that listProcesses returns. It returns once it has found the queues
// that exist, whose earlier dispatches are not counted. allAgents lists the machine's CPUs and GPUs.
func StartSampler(listProcesses func() []*target.Process, allAgents agents.List) *Sampler {
	s := &Sampler{
		agents: allAgents, listProcesses: listProcesses, startTime: ktime.Now(),
		pollers: map[uint32]*processPoller{}, processes: map[uint32]*process{},
	}
	s.inspectorContext, s.stopInspectors = context.WithCancel(context.Background())
	s.memory = newGuardedMemory(func(space procmem.AddressSpace, cause error) {
		if p := s.lookupProcess(space.(*target.Process).ID); p != nil {
			p.reportDisabledFile(cause)
		}
	})
	s.updateProcesses(true)
	s.waitForInspectors(startTimeout)

	stop, done := make(chan struct{}), make(chan struct{})
	s.stopLoop = sync.OnceFunc(func() {
		close(stop)
		<-done
	})
	go func() {
		defer close(done)
		s.memory.runLoop(func() { s.runSampling(stop) })
		for _, poller := range s.pollers {
			poller.statm.Close()
		}
	}()
	return s
}

// Stop takes a last sample, and releases the resources of s. Further calls have no effect.
func (s *Sampler) Stop() {
	s.stopLoop()
	if s.inspectorContext.Err() == nil {
		s.waitForInspectors(stopTimeout)
	}
	s.stopInspectors()
	s.placement.Close()
}

// waitForInspectors waits for at most timeout until no inspector of a running process has work.
func (s *Sampler) waitForInspectors(timeout time.Duration) {
	endTime := time.Now().Add(timeout)
	for _, poller := range s.pollers {
		for poller.isInspecting() && time.Now().Before(endTime) {
			time.Sleep(time.Millisecond)
		}
	}
}

func (s *Sampler) runSampling(stop <-chan struct{}) {
	timer := time.NewTimer(0)
	for isStopping := false; !isStopping; timer.Reset(s.chooseInterval()) {
		select {
		case <-timer.C:
		case <-stop:
			isStopping = true
		}
		if ktime.Now().Sub(s.lastListTime) >= processListInterval {
			s.updateProcesses(false)
		}
		for _, poller := range s.pollers {
			poller.pollProcess(&s.pollContext)
		}
	}
}

// chooseInterval returns the time until the next sample.
func (s *Sampler) chooseInterval() time.Duration {
	queueCount := 0
	for _, poller := range s.pollers {
		queueCount, s.lastActiveTime = queueCount+len(poller.queues), max(s.lastActiveTime, poller.lastActiveTime)
	}
	period := min(max(samplePeriod, time.Duration(queueCount)*periodPerQueue), maxSamplePeriod)
	if ktime.Now().Sub(s.lastActiveTime) > idleTimeout {
		period = idlePeriod
	}
	return period/2 + rand.N(period)
}

// updateProcesses starts to poll the new processes, and stops polling those that have ended.
func (s *Sampler) updateProcesses(predatesTracing bool) {
	s.lastListTime = ktime.Now()
	isRunning := make(map[uint32]bool, len(s.pollers))
	for _, targetProcess := range s.listProcesses() {
		if !targetProcess.UsesROCm() || targetProcess.IsDeferred() {
			continue
		}
		if isRunning[targetProcess.ID] = true; s.pollers[targetProcess.ID] == nil {
			s.addProcess(targetProcess, predatesTracing)
		}
	}
	maps.DeleteFunc(s.pollers, func(id uint32, poller *processPoller) bool {
		if !isRunning[id] {
			poller.stopInspector()
			poller.statm.Close()
		}
		return !isRunning[id]
	})
	s.memory.ReleaseSpaces(func(space procmem.AddressSpace) bool { return !isRunning[space.(*target.Process).ID] })
}

func (s *Sampler) addProcess(targetProcess *target.Process, predatesTracing bool) {
	p := newProcess(targetProcess)
	p.wasRunningAtAttach = predatesTracing
	memory := newGuardedMemory(func(_ procmem.AddressSpace, cause error) { p.reportDisabledFile(cause) })
	processInspector := newInspector(p, processSource{
		read: memory.bindProcess(targetProcess), readMappings: targetProcess.ReadMappings,
		readNodes:          func() nodeTable { return readNodeTable(p.PID, s.agents) },
		listDeviceMappings: func() (map[uint64]bool, error) { return s.placement.ListDeviceMappings(p.PID) },
	}, memory, s.startTime, predatesTracing)
	poller := newProcessPoller(p, s.memory, s.memory.bindProcess(targetProcess), processInspector.scanLimiter)
	var ctx context.Context
	ctx, poller.stopInspector = context.WithCancel(s.inspectorContext)
	poller.statm, _ = os.Open(fmt.Sprintf("/proc/%d/statm", p.PID)) // without it, only the periodic scans find queues
	s.pollers[p.ID] = poller
	s.mutex.Lock()
	s.processes[p.ID] = p
	s.mutex.Unlock()
	go processInspector.run(ctx)
}

func (s *Sampler) lookupProcess(id uint32) *process {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.processes[id]
}

func (s *Sampler) listProcessIDs() []uint32 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Sorted(maps.Keys(s.processes))
}

func (s *Sampler) removeProcess(id uint32) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.processes, id)
}
