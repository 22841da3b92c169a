package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report/units"
	"github.com/roctap/roctap/internal/stream"
)

// Memory describes the call sites that hold memory. A caching allocator, such as PyTorch's, appears only when its cache grows.
type Memory struct {
	Holders           []MemoryHolder     `json:"holders"` // by descending held bytes
	FailedAllocations []FailedAllocation `json:"failed_allocations"`
}

// MemoryHolder is the allocations of one call site. Held ones were not freed by the end of their process or of the recording.
type MemoryHolder struct {
	CallSite
	Kind            event.AllocationKind `json:"kind"`
	Allocations     uint64               `json:"allocations"`
	AllocatedBytes  uint64               `json:"allocated_bytes"`
	HeldAllocations uint64               `json:"held_allocations"`
	HeldBytes       uint64               `json:"held_bytes"`
}

// ProcessMemory is the GPU memory of one process.
type ProcessMemory struct {
	// The sizes of its recorded allocations other than pinned host memory: at the end, and at their maximum.
	HeldBytes uint64 `json:"held_bytes"`
	PeakBytes uint64 `json:"peak_bytes"`
	// WasAttached is set if the process was running before tracing began. BytesAtAttach is then the size of the memory
	// that it held according to the driver, or nil if that is unknown.
	WasAttached   bool    `json:"attached"`
	BytesAtAttach *uint64 `json:"bytes_at_attach,omitempty"`
	// UntrackedAllocations is the number of allocations beyond [stream.MaxLiveAllocations], which HeldBytes and PeakBytes exclude.
	UntrackedAllocations uint64 `json:"untracked_allocations,omitzero"`
}

// FailedAllocation is the failed allocations of one call site. All fields but Count describe the first.
type FailedAllocation struct {
	CallSite
	Count      uint64  `json:"count"`
	Host       string  `json:"host"`
	PID        int     `json:"pid"`
	Status     int32   `json:"status"`
	Bytes      uint64  `json:"bytes"`
	InUseBytes *uint64 `json:"in_use_bytes,omitempty"` // of recorded device allocations
}

// memoryTotals is the allocations of one call path or call site.
type memoryTotals struct {
	kind                                                  event.AllocationKind
	allocationCount, allocatedBytes, heldCount, heldBytes uint64
	leakedCount, leakedBytes                              uint64 // the held allocations of processes in which they grew steadily
}

func (t *memoryTotals) add(other memoryTotals) {
	t.kind = max(t.kind, other.kind)
	t.allocationCount += other.allocationCount
	t.allocatedBytes += other.allocatedBytes
	t.heldCount += other.heldCount
	t.heldBytes += other.heldBytes
	t.leakedCount += other.leakedCount
	t.leakedBytes += other.leakedBytes
}

// processMemory is the allocations of a running process.
type processMemory struct {
	liveAllocations                        stream.LiveAllocations[liveAllocation]
	totalsByPath                           map[*sitePath]*memoryTotals
	heldBytes, peakBytes, bytesAtAttach    uint64
	attachCounterCount, attachReadingCount int
}

type liveAllocation struct {
	totals *memoryTotals
	bytes  uint64
	start  event.Time
}

// newAttachHandler returns the handler of one GPU's counter [event.GPUMemoryAtAttach].
func (m *processMemory) newAttachHandler() readingHandler {
	m.attachCounterCount++
	hasReading := false
	return func(reading event.Reading) {
		if !hasReading {
			hasReading, m.attachReadingCount, m.bytesAtAttach = true, m.attachReadingCount+1, m.bytesAtAttach+uint64(reading.Value)
		}
	}
}

// addAllocation adds call, an allocation or a free of p.
func (r *Report) addAllocation(call *event.Call, p *process) {
	m := &p.memory
	if freedAllocation, found := m.liveAllocations.Remove(call); found && freedAllocation.totals.kind != event.PinnedAllocation {
		m.heldBytes -= freedAllocation.bytes
	}
	if call.Role == event.RoleAllocate && call.Outcome == event.Failed {
		r.addFailedAllocation(call, p)
	}
	if !stream.IsSuccessfulAllocation(call) {
		return
	}
	if m.totalsByPath == nil {
		m.totalsByPath = map[*sitePath]*memoryTotals{}
	}
	totals := getOrCreate(m.totalsByPath, r.resolveCallPath(call))
	totals.kind = cmp.Or(totals.kind, call.Allocation.Kind, "unknown")
	totals.allocationCount, totals.allocatedBytes = totals.allocationCount+1, totals.allocatedBytes+call.Bytes.Value
	if m.liveAllocations.Add(call, liveAllocation{totals, call.Bytes.Value, call.Start}) && totals.kind != event.PinnedAllocation {
		m.heldBytes += call.Bytes.Value
		m.peakBytes = max(m.peakBytes, m.heldBytes)
	}
}

func (r *Report) addFailedAllocation(call *event.Call, p *process) {
	site := r.resolveCallPath(call).CallSite
	if index := slices.IndexFunc(r.failedAllocations, func(f FailedAllocation) bool { return f.CallSite == site }); index >= 0 {
		r.failedAllocations[index].Count++
		return
	}
	failure := FailedAllocation{CallSite: site, Count: 1, Host: p.node.host, PID: p.PID, Status: call.Status, Bytes: call.Bytes.Value}
	if inUseBytes := call.Allocation.InUseBytes; inUseBytes.Known {
		failure.InUseBytes = new(inUseBytes.Value)
	}
	r.failedAllocations = append(r.failedAllocations, failure)
}

// A call path leaks if it still holds minLeakedPerPeriod allocations from each of leakPeriodCount equal parts of the time.
const (
	leakPeriodCount    = 4
	minLeakedPerPeriod = 3
	minLeakTime        = time.Second
)

// summarizeMemory returns the memory of p at end, or nil if nothing is known of it, and adds its call paths to siteTotals.
func (p *process) summarizeMemory(end event.Time, siteTotals siteTotalsTable) *ProcessMemory {
	m := &p.memory
	if m.totalsByPath == nil && m.attachCounterCount == 0 {
		return nil
	}
	type holding struct {
		memoryTotals
		countsByPeriod [leakPeriodCount]uint64
	}
	holdings, duration := map[*memoryTotals]*holding{}, end.Sub(p.firstCallStart)
	for allocation := range m.liveAllocations.Values() {
		h := getOrCreate(holdings, allocation.totals)
		h.heldCount, h.heldBytes = h.heldCount+1, h.heldBytes+allocation.bytes
		period := int(leakPeriodCount * computeRatio(allocation.start.Sub(p.firstCallStart), duration))
		h.countsByPeriod[min(max(period, 0), leakPeriodCount-1)]++
	}
	for path, totals := range m.totalsByPath {
		h, sum := getOrCreate(holdings, totals), &getOrCreate(siteTotals.paths, path).memory
		if duration >= minLeakTime && slices.Min(h.countsByPeriod[:]) >= minLeakedPerPeriod {
			h.leakedCount, h.leakedBytes = h.heldCount, h.heldBytes
		}
		sum.add(*totals)
		sum.add(h.memoryTotals)
	}
	summary := &ProcessMemory{HeldBytes: m.heldBytes, PeakBytes: m.peakBytes, WasAttached: m.attachCounterCount > 0, UntrackedAllocations: m.liveAllocations.DroppedCount}
	if m.attachReadingCount > 0 {
		summary.BytesAtAttach = new(m.bytesAtAttach)
	}
	return summary
}

// setMemory sets r.Memory from r.callSites and failures.
func (r *Result) setMemory(failures []FailedAllocation) {
	r.Memory = Memory{[]MemoryHolder{}, append([]FailedAllocation{}, failures...)}
	for _, site := range r.callSites {
		if m := site.memory; m.allocationCount > 0 {
			r.Memory.Holders = append(r.Memory.Holders, MemoryHolder{site.CallSite, m.kind, m.allocationCount, m.allocatedBytes, m.heldCount, m.heldBytes})
		}
	}
	sortDescending(r.Memory.Holders, func(h MemoryHolder) uint64 { return h.AllocatedBytes })
	sortDescending(r.Memory.Holders, func(h MemoryHolder) uint64 { return h.HeldBytes })
}

// detectFailedAllocations returns a finding for the first failed allocation, or the zero value.
func (r *Result) detectFailedAllocations() Finding {
	failures := r.Memory.FailedAllocations
	if len(failures) == 0 {
		return Finding{}
	}
	var failureCount uint64
	for _, failure := range failures {
		failureCount += failure.Count
	}
	firstFailure := failures[0]
	f := Finding{
		Kind: "failed-allocation", Title: "An allocation failed", Location: firstFailure.Describe(),
		Evidence: fmt.Sprintf("%s failed. The first requested %s in %s, and returned status %d", units.FormatPlural(failureCount, "allocation"),
			units.FormatBytes(firstFailure.Bytes), r.QualifyName(firstFailure.Host, fmt.Sprint("process ", firstFailure.PID)), firstFailure.Status),
		Suggestion: "See which sites hold memory, and whether another process uses the GPU. A caching allocator frees its cache and retries, which is slow.",
		summary:    fmt.Sprintf("An allocation of %s failed at %s.", units.FormatBytes(firstFailure.Bytes), firstFailure.CallSite),
	}
	if firstFailure.InUseBytes != nil {
		f.Evidence += " while recorded device allocations held " + units.FormatBytes(*firstFailure.InUseBytes)
	}
	f.Evidence += "."
	return f
}

// detectLeak returns a finding for the site that leaked the most bytes, or the zero value. After a loss, a free may be missing.
func (r *Result) detectLeak() Finding {
	if len(r.callSites) == 0 || r.Coverage.MayLackFrees() {
		return Finding{}
	}
	site := slices.MaxFunc(r.callSites, func(a, b *mergedSite) int { return cmp.Compare(a.memory.leakedBytes, b.memory.leakedBytes) })
	if site.memory.leakedBytes < minBulkBytes {
		return Finding{}
	}
	return Finding{
		Kind: "memory-leak", Title: "Memory grows steadily", Location: site.Describe(),
		Evidence: fmt.Sprintf("%s of %s memory, %s in total, were made throughout the recording and not freed.",
			units.FormatPlural(site.memory.leakedCount, "allocation"), site.memory.kind, units.FormatBytes(site.memory.leakedBytes)),
		Suggestion: "Free or reuse them. With a caching allocator, this line only made the cache grow: look for references that outlive a step.",
	}
}
