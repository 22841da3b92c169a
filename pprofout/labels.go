package pprofout

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// The widths of the label buckets, in MHz and in percent. Narrower buckets would multiply the number of samples.
const (
	mhzBucketWidth  = 500
	busyBucketWidth = 25
)

const unknownLabel = "unknown"

// A labelCode is a bucket index or an agent id plus one, or one of the constants below.
type labelCode int32

const (
	unknownCode labelCode = 0
	noGPU       labelCode = -1 // the endpoint is host memory or a file
)

// copyLabels are the labels that only copies have.
type copyLabels struct {
	isCopy                  bool
	srcGPU, dstGPU          labelCode
	cpuMHz, gpuBusy, gpuMHz labelCode
	direction               event.Direction
	path                    event.Path
	hostMemory              event.Memory // Device if neither endpoint is host memory
}

func newCopyLabels(call *event.Call) copyLabels {
	busyPercent := call.Machine.GPUBusyPercent
	busyPercent.Value = min(busyPercent.Value, 99) // 100% is included in the last bucket
	return copyLabels{
		isCopy: true, direction: call.Direction(), path: call.Path, hostMemory: classifyHostMemory(call.Src.Memory, call.Dst.Memory),
		srcGPU: encodeGPU(&call.Src), dstGPU: encodeGPU(&call.Dst),
		cpuMHz: encodeBucket(call.Machine.CPUMHz, mhzBucketWidth), gpuMHz: encodeBucket(call.Machine.GPUMHz, mhzBucketWidth),
		gpuBusy: encodeBucket(busyPercent, busyBucketWidth),
	}
}

// classifyHostMemory returns the slower host memory kind of src and dst, or Device if the copy does not involve host memory.
func classifyHostMemory(src, dst event.Memory) event.Memory {
	switch {
	case src == event.Device && dst == event.Device, src == event.File || dst == event.File:
		return event.Device
	case src == event.Pageable || dst == event.Pageable:
		return event.Pageable
	case (src == event.Pinned || src == event.Device) && (dst == event.Pinned || dst == event.Device):
		return event.Pinned
	}
	return event.MemoryUnknown
}

func encodeGPU(endpoint *event.End) labelCode {
	if endpoint.Memory.OnHost() || endpoint.Memory == event.File {
		return noGPU
	}
	return encodeAgent(endpoint.GPU)
}

func encodeAgent(id event.Maybe[agents.ID]) labelCode {
	if !id.Known {
		return unknownCode
	}
	return labelCode(id.Value) + 1
}

func encodeBucket(reading event.Maybe[uint16], width uint16) labelCode {
	if !reading.Known {
		return unknownCode
	}
	return labelCode(reading.Value/width) + 1
}

func (l copyLabels) compare(m copyLabels) int {
	return cmp.Or(compareBools(l.isCopy, m.isCopy),
		cmp.Compare(l.direction, m.direction), cmp.Compare(l.path, m.path), cmp.Compare(l.hostMemory, m.hostMemory),
		cmp.Compare(l.srcGPU, m.srcGPU), cmp.Compare(l.dstGPU, m.dstGPU),
		cmp.Compare(l.cpuMHz, m.cpuMHz), cmp.Compare(l.gpuBusy, m.gpuBusy), cmp.Compare(l.gpuMHz, m.gpuMHz))
}

// detailLabels are the labels of the samples that are not copies. The sampleSource determines which of them apply.
type detailLabels struct {
	gpu            labelCode
	gpuState       event.GPUState
	threadState    event.ThreadState
	allocationKind event.AllocationKind
	dataType       string
}

func (l detailLabels) compare(m detailLabels) int {
	return cmp.Or(cmp.Compare(l.gpu, m.gpu), cmp.Compare(l.gpuState, m.gpuState), cmp.Compare(l.threadState, m.threadState),
		cmp.Compare(l.allocationKind, m.allocationKind), cmp.Compare(l.dataType, m.dataType))
}

// buildLabels returns the labels of the sample with source, key and sampleOwner. The PID and the TID are numeric labels,
// because -tagfocus=pid=123 does not match a string label.
func (b *Builder) buildLabels(source sampleSource, key sampleKey, sampleOwner *owner) (stringLabels map[string][]string, numericLabels map[string][]int64) {
	stringLabels = map[string][]string{}
	setLabel := func(name, value string) { stringLabels[name] = []string{sanitizeText(cmp.Or(value, unknownLabel))} }
	if key.copy.isCopy {
		setLabel("direction", key.copy.direction.String())
	}
	if key.isEstimate {
		setLabel("estimated", "true")
	}
	if source == fromWall || source == fromKernels {
		setLabel("gpu_state", key.detail.gpuState.String())
	}
	if sampleOwner == nil {
		return stringLabels, nil
	}
	p := sampleOwner.process
	setLabel("process", p.Name)
	numericLabels = map[string][]int64{"pid": {int64(p.PID)}}
	if sampleOwner.threadID != 0 {
		setLabel("thread", sampleOwner.threadName)
		numericLabels["tid"] = []int64{int64(sampleOwner.tid)}
	}
	for name, value := range map[string]string{
		"api": key.api, "container": p.Container, "pod": p.Pod, "job": p.Job, "rank": p.Rank,
		"thread_state": string(key.detail.threadState), "allocation": string(key.detail.allocationKind), "data_type": key.detail.dataType,
	} {
		if value != "" {
			setLabel(name, value)
		}
	}
	if key.ranges != 0 {
		stringLabels["range"] = b.samples[source].ranges.listTexts(key.ranges)
	}
	if gpu := key.detail.gpu; gpu != noGPU && (source == fromKernels || source == fromAllocations || source == fromAttachMemory) {
		setLabel("gpu", b.formatGPUs(gpu, gpu))
	}
	if c := key.copy; c.isCopy {
		setLabel("path", c.path.String())
		setLabel("cpu_mhz", formatBucket(c.cpuMHz, mhzBucketWidth))
		if c.hostMemory != event.Device {
			setLabel("host_memory", c.hostMemory.String())
		}
		if c.direction != event.HostToHost {
			setLabel("gpu", b.formatGPUs(c.srcGPU, c.dstGPU))
			setLabel("gpu_busy", formatBucket(c.gpuBusy, busyBucketWidth))
			setLabel("gpu_mhz", formatBucket(c.gpuMHz, mhzBucketWidth))
		}
	}
	return stringLabels, numericLabels
}

func formatBucket(code labelCode, width labelCode) string {
	lowerBound, upperBound := (code-1)*width, code*width-1
	switch {
	case code == unknownCode:
		return unknownLabel
	case width == busyBucketWidth && upperBound == 99:
		upperBound = 100
	}
	return fmt.Sprintf("%d-%d", lowerBound, upperBound)
}

func (b *Builder) formatGPUs(src, dst labelCode) string {
	formatGPU := func(gpu labelCode) string {
		i := slices.IndexFunc(b.recording.Agents, func(a agents.Agent) bool { return labelCode(a.ID)+1 == gpu })
		if i < 0 {
			return unknownLabel
		}
		return fmt.Sprintf("gpu%d", b.recording.Agents[i].GPUIndex)
	}
	switch {
	case src == noGPU:
		return formatGPU(dst)
	case dst == noGPU || dst == src:
		return formatGPU(src)
	}
	return formatGPU(src) + " to " + formatGPU(dst)
}
