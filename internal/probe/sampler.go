package probe

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/probe/perfevent"
)

// StartSampling opens a CPU-clock perf event on every CPU, which samples the running target, if any, once per period.
// Unlike per-thread events, per-CPU events add no cost to a target's context switches.
// They are disabled while the host is idle: see [idleState].
func (p *Probes) StartSampling(period time.Duration) error {
	cpuCount, err := ebpf.PossibleCPU()
	if err != nil {
		return err
	}
	program, err := p.objects.programLoaders[cProgHandleSample]()
	if err != nil {
		return err
	}
	var perfEvents []*os.File
	for cpu := range cpuCount {
		perfEvent, err := perfevent.AttachToCPUClock(cpu, period, program)
		switch {
		case errors.Is(err, unix.ENODEV):
			continue
		case errors.Is(err, os.ErrPermission):
			return fmt.Errorf("sample CPU %d: %w; where kernel.perf_event_paranoid is above 2 that needs CAP_SYS_ADMIN, "+
				"or disable sampling with -F 0", cpu, err)
		case err != nil:
			return fmt.Errorf("sample CPU %d: %w", cpu, err)
		}
		p.retainAttachment(perfEvent)
		perfEvents = append(perfEvents, perfEvent)
	}

	var mutex sync.Mutex
	updateEvents := func() {
		mutex.Lock()
		defer mutex.Unlock()
		setPerfEventsEnabled(perfEvents, !p.idle.isIdle())
	}
	p.idle.addListener(func() { go updateEvents() })
	updateEvents()
	return nil
}

func setPerfEventsEnabled(perfEvents []*os.File, isEnabled bool) {
	request := uint(unix.PERF_EVENT_IOC_DISABLE)
	if isEnabled {
		request = unix.PERF_EVENT_IOC_ENABLE
	}
	for _, perfEvent := range perfEvents {
		// Both calls fail only after [Probes.Close].
		if conn, err := perfEvent.SyscallConn(); err == nil {
			_ = conn.Control(func(fd uintptr) { _ = unix.IoctlSetInt(int(fd), request, 0) })
		}
	}
}
