package pprofout

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// The indexes of the sample types.
const (
	bytesIndex = iota
	callsIndex
	blockedIndex
	cpuIndex
	wallIndex
	gpuIndex
	dispatchesIndex
	allocSpaceIndex
	inuseSpaceIndex
	collectiveIndex
	sampleTypeCount
)

type sampleValues [sampleTypeCount]int64

// maxSamples limits the samples of one sampleSource that have no range, and separately those that have one. Like the other
// limits, it depends only on the order of one kind of event, which a replay preserves, so that a live stream and its replay
// produce the same profile.
const maxSamples = 1 << 15

// A sampleSource is the kind of event that a sample aggregates.
type sampleSource uint8

const (
	fromCalls sampleSource = iota
	fromShortWaits
	fromCPU
	fromWall
	fromKernels
	fromAllocations
	fromAttachMemory
	fromCollectives
	sampleSourceCount
)

// A sampleKey identifies a sample among those of one sampleSource.
type sampleKey struct {
	stack       event.StackID
	process     event.ProcessID
	thread      event.ThreadID
	ranges      rangeListID
	api         string
	kernelName  string
	isAmbiguous bool
	isEstimate  bool // see [event.Weight]
	copy        copyLabels
	detail      detailLabels
}

func (k sampleKey) compare(other sampleKey) int {
	if order := cmp.Or(cmp.Compare(k.stack, other.stack), cmp.Compare(k.thread, other.thread), cmp.Compare(k.process, other.process)); order != 0 {
		return order
	}
	return cmp.Or(
		cmp.Compare(k.api, other.api), cmp.Compare(k.kernelName, other.kernelName), compareBools(k.isAmbiguous, other.isAmbiguous),
		compareBools(k.isEstimate, other.isEstimate), cmp.Compare(k.ranges, other.ranges), k.copy.compare(other.copy), k.detail.compare(other.detail))
}

// compareBools orders false before true.
func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// A sampleTotals accumulates the values of one sample.
type sampleTotals struct {
	owner      *owner // nil for a sample under "[other]"
	stack      []frameID
	values     sampleValues
	queuedTime time.Duration // blocked time that values excludes, since it has its own label
}

// A sampleTable holds the samples of one sampleSource.
type sampleTable struct {
	totals      map[sampleKey]*sampleTotals
	ranges      rangeTable
	rangedCount int // the number of totals whose key has a list of ranges
}

func newSampleTable() sampleTable {
	return sampleTable{totals: map[sampleKey]*sampleTotals{}, ranges: newRangeTable()}
}

// findOrAddSample returns the totals of the sample with source, sampleOwner, ranges and key. If a limit is exceeded, it first
// omits ranges, so that ranges with unique texts displace no stack, and then returns the totals of the "[other]" sample.
func (b *Builder) findOrAddSample(source sampleSource, sampleOwner *owner, ranges *event.RangeStack, key sampleKey) *sampleTotals {
	table := &b.samples[source]
	if sampleOwner == nil {
		return table.findOrAddOverflow(key)
	}
	key.process, key.thread, key.ranges = sampleOwner.process.ID, sampleOwner.threadID, table.ranges.internList(ranges)
	totals := table.totals[key]
	if totals == nil && key.ranges > 0 && table.rangedCount == maxSamples {
		key.ranges = omittedRanges
		totals = table.totals[key]
	}
	if totals != nil {
		return totals
	}
	stack := b.tables.Stack(key.stack)
	switch {
	case key.stack != 0 && stack == nil, key.ranges <= 0 && len(table.totals)-table.rangedCount >= maxSamples:
		return table.findOrAddOverflow(key)
	case key.ranges > 0:
		table.rangedCount++
	}
	totals = &sampleTotals{owner: sampleOwner, stack: stack}
	table.totals[key] = totals
	return totals
}

// findOrAddOverflow returns the totals of the "[other]" sample that has the direction and the GPU state of key.
func (t *sampleTable) findOrAddOverflow(key sampleKey) *sampleTotals {
	key = sampleKey{copy: copyLabels{isCopy: key.copy.isCopy, direction: key.copy.direction}, detail: detailLabels{gpuState: key.detail.gpuState}}
	if t.totals[key] == nil {
		t.totals[key] = &sampleTotals{}
	}
	return t.totals[key]
}

func (t *sampleTable) listSortedKeys() []sampleKey {
	return slices.SortedFunc(maps.Keys(t.totals), sampleKey.compare)
}
