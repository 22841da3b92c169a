package report

import (
	"maps"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// cpuUsage is a process's CPU time, and the CPU frequencies at the start of its copies.
type cpuUsage struct {
	copyCount, sumMHz uint64
	minMHz, maxMHz    uint16
	copyTime          time.Duration // in calls that enqueue a copy, or copy pageable memory
	cpuTime           time.Duration // of the whole process
	copiesByCPU       map[uint16]uint64
}

func (c *cpuUsage) add(call *event.Call, totals CopyTotals) {
	mhz := call.Machine.CPUMHz
	if !mhz.Known {
		return
	}
	if c.copyCount == 0 {
		c.minMHz, c.copiesByCPU = mhz.Value, map[uint16]uint64{}
	}
	c.copyCount++
	c.sumMHz += uint64(mhz.Value)
	c.minMHz, c.maxMHz = min(c.minMHz, mhz.Value), max(c.maxMHz, mhz.Value)
	if isPageable(call) || hasReturnedBeforeTransfer(call) {
		c.copyTime += totals.Cost + totals.Unattributed
	}
	if cpu := call.Machine.CPU; cpu.Known {
		c.copiesByCPU[cpu.Value]++
	}
}

func (c *cpuUsage) findMostUsedCPU() (cpu int, found bool) {
	if len(c.copiesByCPU) == 0 {
		return 0, false
	}
	return int(sortDescending(slices.Sorted(maps.Keys(c.copiesByCPU)), func(cpu uint16) uint64 { return c.copiesByCPU[cpu] })[0]), true
}
