package cpuclock

import (
	"time"

	"github.com/roctap/roctap/event"
)

// Measurement is the mean frequency of a CPU over the non-idle part of a recent interval.
type Measurement struct {
	Frequency KHz        // zero if the CPU was idle
	End       event.Time // of the measured interval; zero means the current time
}

// Meter measures the frequencies of CPUs. It is not safe for concurrent use.
type Meter interface {
	// Measure returns the latest measurement of cpu, and false if there is none since the last call.
	// No resources are used for a CPU until the first call for it.
	Measure(cpu int) (Measurement, bool, error)
	Close()
}

// OpenMeter returns the most accurate meter of cpus that the machine under sysroot supports, or nil if it supports
// none. interval is the time between calls of Measure. The cycle counters require APERF and MPERF, and the privileges
// to load BPF programs and open perf events.
func OpenMeter(sysroot string, cpus []CPU, interval time.Duration) Meter {
	if len(cpus) == 0 {
		return nil
	}
	if meter, err := openCycleMeter(sysroot, cpus[0].Number, interval); err == nil {
		return meter
	}
	return openSysfsMeter(cpus)
}
