package machine

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

const (
	// delayPerFile limits the rate at which a poller reads the files of processes. A file costs about 25 µs, so a
	// poller uses at most about 0.5% of a core for any number of processes and threads.
	delayPerFile = 5 * time.Millisecond
	// slowPollInterval is the minimum time between reads of all threads, and of KFD, which responds from a work queue.
	slowPollInterval = time.Second

	initialPIDNamespace = 0xEFFFFFFC // its inode number, the kernel's PROC_PID_INIT_INO
)

// process holds the series of one traced process.
type process struct {
	id  event.ProcessID
	pid int
	// dir is the process's directory in /proc. An open handle never refers to a later process with the same PID.
	dir                  *os.Root
	statFile, statusFile *os.File

	// Each group below belongs to one poller.
	resident, virtual, peak, faults, user, kernel series
	affinity                                      string
	fileBuffer                                    bytes.Buffer

	switches         series
	totalSwitches    uint64
	switchesByThread map[string]uint64 // by TID, the context switch count at the last poll

	gpuUsage map[gpuMetric]*series
}

type gpuMetric struct {
	agent  agents.ID
	metric smi.Metric
}

// AddProcess starts polling the process that currently has pid, under the stream's id, and includes the CPUs in its
// affinity mask.
func (m *Monitor) AddProcess(id event.ProcessID, pid int) {
	if m.processes.hasProcess(id) {
		return
	}
	newSeries := func(name, unit string) series {
		return series{counter: event.Counter{Name: name, Unit: unit, Agent: m.cpuAgent, Process: id}, ttl: m.processTTL()}
	}
	p := &process{
		id: id, pid: pid,
		resident: newSeries(event.ResidentMemory, "bytes"),
		virtual:  newSeries(event.VirtualMemory, "bytes"),
		peak:     newSeries(event.PeakMemory, "bytes"),
		faults:   newSeries(event.PageFaults, ""),
		user:     newSeries(event.UserTime, "s"),
		kernel:   newSeries(event.KernelTime, "s"),
		switches: newSeries(event.ContextSwitches, ""),
		gpuUsage: map[gpuMetric]*series{},
	}
	if err := p.openFiles(); err != nil {
		m.countReadError(err)
		return
	}
	// The process may exit before the next poll.
	m.queue.enqueue(m.readProcess(p, nil))
	m.processes.addProcess(p)
}

func (p *process) openFiles() (err error) {
	if p.dir, err = os.OpenRoot("/proc/" + strconv.Itoa(p.pid)); err != nil {
		return err
	}
	if p.statFile, err = p.dir.Open("stat"); err == nil {
		p.statusFile, err = p.dir.Open("status")
	}
	if err != nil {
		p.closeFiles()
	}
	return err
}

func (p *process) closeFiles() {
	p.dir.Close()
	p.statFile.Close()
	p.statusFile.Close()
}

// RemoveProcess ends the counters of process id, including those from [Monitor.RecordStep]. The next flush emits their last
// readings.
func (m *Monitor) RemoveProcess(id event.ProcessID) {
	m.drainQueue()
	m.processes.removeProcess(id)
	for _, s := range m.encoder.seriesByProcess[id] {
		m.encoder.endRun(s)
	}
	delete(m.encoder.seriesByProcess, id)
	delete(m.recordedSeries, id)
}

func (m *Monitor) processTTL() time.Duration { return ttlInPolls * max(m.interval, slowPollInterval) }

func (m *Monitor) addProcessPollers(gpus agents.List) {
	m.processes.byID = map[event.ProcessID]*process{}
	m.addRateLimitedPoller(0, func(p *process, samples []sample) ([]sample, int) {
		return m.readProcess(p, samples), 2
	})
	m.addRateLimitedPoller(slowPollInterval, func(p *process, samples []sample) ([]sample, int) {
		samples = m.readThreads(p, samples)
		return samples, 1 + len(p.switchesByThread)
	})
	if len(gpus) > 0 && isInitialPIDNamespace() {
		m.addRateLimitedPoller(slowPollInterval, func(p *process, samples []sample) ([]sample, int) {
			return m.readGPUUsage(p, gpus, samples), 3 * len(gpus)
		})
	}
}

// isInitialPIDNamespace reports whether this process is in the namespace by whose PIDs KFD names processes. A PID from another
// namespace could match an unrelated process.
func isInitialPIDNamespace() bool {
	var namespace unix.Stat_t
	return unix.Stat("/proc/self/ns/pid", &namespace) == nil && namespace.Ino == initialPIDNamespace
}

// addRateLimitedPoller adds a poller that calls read for each process in turn, at the rate that delayPerFile allows,
// and starts a round at most once per period. read returns the samples and the number of files that it has read.
func (m *Monitor) addRateLimitedPoller(period time.Duration, read func(*process, []sample) ([]sample, int)) {
	var (
		round          []*process
		timeBudget     time.Duration
		timeUntilRound time.Duration
	)
	m.pollers = append(m.pollers, poller{isRateLimited: true, poll: func(samples []sample) ([]sample, error) {
		timeBudget = min(timeBudget, 0) + m.interval
		if timeUntilRound -= m.interval; len(round) == 0 && timeUntilRound <= 0 {
			if round = m.processes.listProcesses(); len(round) > 0 {
				timeUntilRound = period
			}
		}
		for ; len(round) > 0 && timeBudget > 0; round = round[1:] {
			var fileCount int
			samples, fileCount = read(round[0], samples[:0])
			m.queue.enqueue(samples)
			timeBudget -= time.Duration(fileCount) * delayPerFile
		}
		return samples[:0], nil
	}})
}

// readProcess appends to samples the counters that the kernel sums over all threads of p.
func (m *Monitor) readProcess(p *process, samples []sample) []sample {
	totals, err := rereadFile(p.statFile, &p.fileBuffer, parseStat)
	if err != nil {
		m.countReadError(err)
		return samples
	}
	samples = append(samples,
		sample{series: &p.faults, value: event.Known(float64(totals.faultCount))},
		sample{series: &p.user, value: event.Known(totals.userTime.Seconds())},
		sample{series: &p.kernel, value: event.Known(totals.kernelTime.Seconds())})

	status, err := rereadFile(p.statusFile, &p.fileBuffer, parseStatus)
	if err != nil {
		m.countReadError(err)
		return samples
	}
	if status.affinity != p.affinity {
		p.affinity = status.affinity
		m.cpus.includeAffinityList(status.affinity)
	}
	return append(samples,
		sample{series: &p.resident, value: status.residentBytes},
		sample{series: &p.virtual, value: status.virtualBytes},
		sample{series: &p.peak, value: status.peakBytes})
}

// readThreads appends to samples the context switch count of p, which /proc reports only per thread. A thread that has
// exited contributes its last observed count. It also includes the CPUs in the threads' affinity masks.
func (m *Monitor) readThreads(p *process, samples []sample) []sample {
	tids, err := listThreads(p.dir)
	if err != nil || len(tids) == 0 {
		m.countReadError(err)
		return samples
	}
	threads := make(map[string]uint64, len(tids))
	affinities := map[string]bool{}
	isComplete := true
	for _, tid := range tids {
		previousCount := p.switchesByThread[tid]
		status, err := readStatus(p.dir, "task/"+tid+"/status")
		if err != nil {
			threads[tid] = previousCount
			isComplete = isComplete && isTaskExited(err)
			continue
		}
		if status.switchCount < previousCount {
			previousCount = 0 // the TID has been reused
		}
		p.totalSwitches += status.switchCount - previousCount
		threads[tid], affinities[status.affinity] = status.switchCount, true
	}
	p.switchesByThread = threads
	for affinity := range affinities {
		m.cpus.includeAffinityList(affinity)
	}
	if !isComplete {
		m.queue.lostCount.Add(1)
	}
	if !isComplete || len(affinities) == 0 {
		return samples
	}
	return append(samples, sample{series: &p.switches, value: event.Known(float64(p.totalSwitches))})
}

// readGPUUsage appends to samples KFD's counters for p on gpus. KFD lists every GPU, used or not, so a series begins
// with its first nonzero value.
func (m *Monitor) readGPUUsage(p *process, gpus agents.List, samples []sample) []sample {
	previousLength := len(samples)
	var usage smi.Sample
	for _, gpu := range gpus {
		if err := smi.ReadProcess(m.sysroot, p.pid, gpu, &usage); err != nil {
			m.countReadError(err)
			continue
		}
		for metric, value := range usage.All() {
			key := gpuMetric{gpu.ID, metric}
			if p.gpuUsage[key] == nil && value != 0 {
				counter := event.Counter{Name: metric.String(), Unit: metric.Unit(), Agent: gpu.ID, Process: p.id}
				p.gpuUsage[key] = &series{counter: counter, ttl: m.processTTL()}
			}
			if s := p.gpuUsage[key]; s != nil {
				samples = append(samples, sample{series: s, value: event.Known(value)})
			}
		}
	}
	// The paths contain the PID, so the values belong to p only if p still exists.
	if len(samples) > previousLength {
		if _, err := p.dir.ReadFile("stat"); err != nil {
			return samples[:previousLength]
		}
	}
	return samples
}

// countReadError counts a non-nil err as one loss, unless it means that the task has exited.
func (m *Monitor) countReadError(err error) {
	if err != nil && !isTaskExited(err) {
		m.queue.lostCount.Add(1)
	}
}

// isTaskExited reports whether err means that a task has exited, or that its process was removed from the monitor.
func isTaskExited(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, fs.ErrClosed)
}
