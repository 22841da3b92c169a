// Package tracer traces the memory copies of ROCm processes, and merges them with the state of the machine
// into one stream of events.
//
// [Start] a tracer, [Tracer.Run] it into an [event.Consumer], and [Tracer.Close] it. Tracing needs root.
package tracer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/machine"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/queues"
	"github.com/roctap/roctap/internal/stacks"
	"github.com/roctap/roctap/internal/target"
)

// ErrNoROCm is returned by [Tracer.Run] if no target ever had a HIP or HSA library to probe.
var ErrNoROCm = errors.New("no target had a HIP or HSA library to probe")

// ErrUsed is returned by [Tracer.Run] if the tracer has already been run or closed.
var ErrUsed = errors.New("the tracer has been run or closed already")

// Config specifies what to trace. Exactly one of PIDs, All, Cgroup and Command must be set. The other fields have
// defaults.
type Config struct {
	// PIDs are running processes. Their descendants, present and future, are traced too.
	PIDs []int
	// All traces every ROCm process of this PID namespace, and of those below it.
	All bool
	// Cgroup is a cgroup's directory, or its path within the hierarchy.
	Cgroup string
	// Command is started by [Start] and traced with its descendants. The caller waits for it.
	Command *exec.Cmd

	// SampleHz is how often a running thread's stack is sampled: zero for [DefaultSampleHz], negative for never.
	SampleHz int
	// WallSampleHz is how often every thread of a ROCm process is sampled, running or not, with an effective maximum of 200:
	// zero for SampleHz, negative for never.
	WallSampleHz int
	// LaunchStacks also probes kernel launches, at the cost of one trap each. They become calls with [event.RoleLaunch], and
	// give each [event.KernelActivity] its stack.
	LaunchStacks bool
	// Interval is the time between readings of GPUs, CPU clocks and process counters: zero for [DefaultInterval].
	Interval time.Duration
	// GPUs lists the GPUs to read by index or PCI address, such as "0,2-3", or is "none". Empty means all.
	GPUs string
	// CPUs lists the CPUs whose frequency is recorded, such as "0-3,8", or is "all" or "none". Empty means those on
	// which the targets may run.
	CPUs string
	// Sysroot is the directory that contains sys/, if that is not the root directory.
	Sysroot string

	// MaxOverheadPercent is the share of a thread's time that the probes of copies, fills and waits may take: zero for no limit.
	// A process that exceeds it is traced in windows, and those calls then have an [event.Weight].
	MaxOverheadPercent float64

	// StoreArguments puts whole command lines into [event.Process], with the values of options such as --api-key masked,
	// and keeps process and thread names whole. By default only the program or title and an interpreter's script are kept.
	StoreArguments bool
	// DescendantTimeout is how long tracing waits for descendants to load ROCm, once the selected processes and all ROCm
	// processes have exited: zero for [DefaultDescendantTimeout], negative for no wait.
	DescendantTimeout time.Duration
	// OnDescendantWait, if not nil, is called on another goroutine with a description of such a wait once it has lasted
	// half a second, and with "" when that wait ends. It must not block or call [Tracer.Close].
	OnDescendantWait func(message string)
	// Prepare, if not nil, is called on another goroutine while [Start] loads the BPF programs, for work such as creating the
	// output. If it fails, Start returns its error without attaching to or launching any target.
	Prepare func() error
}

// The defaults of a [Config].
const (
	DefaultSampleHz = 19 // a prime, to avoid aliasing with periodic work
	DefaultInterval = machine.DefaultInterval

	DefaultDescendantTimeout = time.Minute // importing PyTorch from a network filesystem can take tens of seconds
)

// Tracer is a set of attached probes. It is safe for concurrent use.
type Tracer struct {
	mutex            sync.Mutex
	stopRun          context.CancelFunc // set while Run runs
	hasRun, isClosed bool

	maxOverheadPercent  float64 // zero if there is no budget
	isBudgetUnsupported bool    // the kernel cannot enforce the configured one

	recording      event.Recording
	wallPeriod     time.Duration // zero if wall-clock sampling is disabled
	probes         *probe.Probes
	targets        *target.Tracker
	stacks         *stacks.Collector
	threadPrograms *probe.ThreadPrograms
	events         *probe.EventReader
	machine        *machine.Monitor
	queues         *queues.Sampler

	hasLaunchProbes bool
	enableTime      event.Time             // by which the probes were enabled
	attachStates    map[uint32]attachState // by BPF's id, until the process is defined in the stream
}

// Start attaches the probes to the targets in config, and returns once they are enabled. Events are buffered in the
// kernel until [Tracer.Run] is called. ctx applies only to Start. The caller must close the tracer.
func Start(ctx context.Context, config Config) (*Tracer, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	t := &Tracer{}
	if err := t.initialize(ctx, &config); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Tracer) initialize(ctx context.Context, config *Config) error {
	selection := target.Selection{PIDs: config.PIDs, All: config.All, Cgroup: config.Cgroup, Command: config.Command}
	if err := selection.Validate(); err != nil {
		return err
	}
	if err := validateMaxOverhead(config.MaxOverheadPercent); err != nil {
		return err
	}
	period, err := computeSamplePeriod(config.SampleHz)
	if err != nil {
		return err
	}
	if t.wallPeriod, err = computeSamplePeriod(cmp.Or(config.WallSampleHz, config.SampleHz)); err != nil {
		return err
	}
	monitorConfig, err := newMachineConfig(config)
	if err != nil {
		return err
	}

	var preparation sync.WaitGroup
	var prepareErr error
	if config.Prepare != nil {
		preparation.Go(func() { prepareErr = config.Prepare() })
	}
	t.probes, err = probe.Load(config.All)
	if preparation.Wait(); prepareErr != nil || err != nil {
		return cmp.Or(prepareErr, err)
	}
	if t.threadPrograms = t.probes.NewThreadPrograms(); t.wallPeriod > 0 {
		// Verification would otherwise delay the first wall-clock sample. Each sampler reports any error.
		go func() { _ = t.threadPrograms.LoadPrograms(false) }()
	}
	if t.events, err = t.probes.OpenEventReader(); err != nil {
		return err
	}
	if t.probes.HasUprobeMulti() || !config.All { // otherwise the links of each process would take up to a minute to close
		t.maxOverheadPercent = config.MaxOverheadPercent
	}
	t.isBudgetUnsupported = t.maxOverheadPercent != config.MaxOverheadPercent
	options := target.Options{
		StoreArguments: config.StoreArguments, LaunchStacks: config.LaunchStacks, OnDescendantWait: config.OnDescendantWait,
		HasBudget:         t.maxOverheadPercent > 0,
		DescendantTimeout: cmp.Or(config.DescendantTimeout, DefaultDescendantTimeout),
	}
	if t.targets, err = target.StartTracker(ctx, t.probes, selection, options); err != nil {
		return err
	}
	if t.stacks, err = stacks.StartCollector(t.probes, t.targets); err != nil {
		return err
	}
	if period > 0 {
		if err := t.probes.StartSampling(period); err != nil {
			return err
		}
	}
	// The recording starts after attachment, whose duration would otherwise count as time without copies.
	t.recording = newRecording(monitorConfig.Agents, period)
	if t.machine, err = machine.Start(monitorConfig); err != nil {
		return err
	}
	t.readAttachStates()
	if err := t.probes.EnableTracing(); err != nil {
		return err
	}
	t.hasLaunchProbes, t.enableTime = config.LaunchStacks, ktime.Now()
	t.queues = queues.StartSampler(t.targets.ListRunningProcesses, monitorConfig.Agents)
	if config.Command == nil {
		return nil
	}
	return t.targets.LaunchCommand()
}

func computeSamplePeriod(hz int) (time.Duration, error) {
	const maxHz = 10000
	switch {
	case hz < 0:
		return 0, nil
	case hz > maxHz:
		return 0, fmt.Errorf("sample stacks at %d Hz: the maximum is %d Hz", hz, maxHz)
	}
	return time.Second / time.Duration(cmp.Or(hz, DefaultSampleHz)), nil
}

func newMachineConfig(config *Config) (machineConfig machine.Config, err error) {
	machineConfig = machine.Config{Sysroot: config.Sysroot, Interval: config.Interval, GPUs: []agents.ID{}}
	if machineConfig.Agents, err = agents.Discover(config.Sysroot); err != nil {
		return machineConfig, err
	}
	gpus, err := machineConfig.Agents.SelectGPUs(config.GPUs)
	if err != nil {
		return machineConfig, err
	}
	for _, gpu := range gpus {
		machineConfig.GPUs = append(machineConfig.GPUs, gpu.ID)
	}
	machineConfig.CPUs, err = machine.ParseCPUSelection(config.CPUs)
	return machineConfig, err
}

// Processes returns how many processes are traced now, and how many of them have loaded HIP or HSA.
func (t *Tracer) Processes() (processCount, rocmProcessCount int) {
	runningProcesses := t.targets.ListRunningProcesses()
	for _, process := range runningProcesses {
		if process.UsesROCm() {
			rocmProcessCount++
		}
	}
	return len(runningProcesses), rocmProcessCount
}

// Run delivers the stream to consumer, on the caller's goroutine, until ctx is done, the tracer is closed, all targets
// have exited or consumer fails. It returns consumer's error, but none for the other three causes. It also returns
// [ErrNoROCm] and [ErrUsed]. Events from before the end are still delivered. A slow consumer loses events, and never
// slows a target.
func (t *Tracer) Run(ctx context.Context, consumer event.Consumer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !t.enterRun(cancel) {
		return ErrUsed
	}
	defer t.leaveRun()
	context.AfterFunc(ctx, t.probes.DisableIdleMode)

	backlog := make(chan *chunk, maxBacklogChunks)
	reader := newReader(t, backlog)
	var readErr error
	go func() {
		defer close(backlog)
		readErr = reader.readUntilDone(ctx.Done(), t.targets.Done())
		t.targets.ReportRunningDescendants()
	}()

	stopReader := func() {
		cancel()
		for range backlog { // the reader must not block on a merger that has failed
		}
	}
	defer stopReader() // if the consumer panics
	err := newMerger(t, consumer).mergeBacklog(backlog, reader.recycleChunk)
	stopReader()
	if err = errors.Join(err, readErr); err == nil && !t.targets.HasAttached() {
		return ErrNoROCm
	}
	return err
}

func (t *Tracer) enterRun(stop context.CancelFunc) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.hasRun || t.isClosed {
		return false
	}
	t.hasRun, t.stopRun = true, stop
	return true
}

func (t *Tracer) leaveRun() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.stopRun = nil; t.isClosed {
		t.releaseResources()
	}
}

// Close detaches and unloads the probes. Without uprobe_multi that takes seconds, so finish the outputs first. During
// [Tracer.Run], even from its consumer, Close returns immediately, and Run releases the resources before it returns.
// Further calls have no effect.
func (t *Tracer) Close() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	switch {
	case t.isClosed:
	case t.stopRun != nil:
		t.stopRun()
	default:
		t.releaseResources()
	}
	t.isClosed = true
}

func (t *Tracer) releaseResources() {
	if t.queues != nil {
		t.queues.Stop()
	}
	if t.machine != nil {
		t.machine.Stop(&event.Batch{})
	}
	if t.stacks != nil {
		t.stacks.Close()
	}
	if t.targets != nil {
		t.targets.Close()
	}
	if t.events != nil {
		t.events.Close()
	}
	if t.threadPrograms != nil {
		t.threadPrograms.Close()
	}
	if t.probes != nil {
		t.probes.Close()
	}
}
