package tracer

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
)

const selfUsageInterval = 5 * time.Second

// recordSelfUsage records the CPU time and the peak memory of the tracer's own process.
func (m *merger) recordSelfUsage() {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // fails only on a bad pointer
	m.lastUsageTime = ktime.Now()
	cpu, _ := agents.List(m.recording.Agents).ByIndex(agents.CPU, 0)
	m.machine.RecordStep(event.Counter{Name: event.TracerTime, Unit: "s", Agent: cpu.ID}, m.lastUsageTime,
		time.Duration(usage.Utime.Nano()+usage.Stime.Nano()).Seconds())
	peakBytes := usage.Maxrss<<10 - m.probes.DoubleMappedBytes()
	m.machine.RecordStep(event.Counter{Name: event.TracerMemory, Unit: "bytes", Agent: cpu.ID}, m.lastUsageTime, float64(peakBytes))
}
