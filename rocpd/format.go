// Package rocpd stores the event stream in AMD's rocpd format, and replays it.
//
// Frequent events are stored in rocpd's own tables. All rows of one event share an id, and ids increase in stream
// order, so writing only appends and reading is a merge of table scans. Infrequent events are stored in a journal of
// metadata rows, whose commit markers order them relative to the frequent events. See docs/formats.md.
package rocpd

import (
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// The tags and JSON keys in this file define the format: recordings that use them must remain readable. A new field or
// tag needs no new version, since readers ignore unknown ones. Version 2 added ranges, which a reader of version 1 would take
// for calls, and copies without a region.
const (
	schemaMajor   = 3
	formatVersion = 2
)

// The tags of roctap's metadata rows. All except tagFormat form the journal, and their values are the records below, as
// JSON.
const (
	tagFormat       = "roctap_format"
	tagRecording    = "roctap_recording"
	tagProcess      = "roctap_process"
	tagThread       = "roctap_thread"
	tagCounter      = "roctap_counter"
	tagShortWaits   = "roctap_short_waits"
	tagWallSamples  = "roctap_wall_samples"
	tagGPUActivity  = "roctap_gpu_activity"
	tagLoss         = "roctap_loss"
	tagNotice       = "roctap_notice"
	tagExit         = "roctap_exit"
	tagCommitMarker = "roctap_mark"
)

// commitMarker is the last journal record of each transaction.
type commitMarker struct {
	LastEvent int64      `json:"last_event"`
	Watermark event.Time `json:"watermark"`
	Stacks    []int64    `json:"stacks,omitempty"` // the string ids of the stacks that the transaction added
	Closed    bool       `json:"closed,omitempty"`
}

type recordingRecord struct {
	Start        event.Time     `json:"start"`
	WallStart    time.Time      `json:"wall_start"`
	Node         nodeRecord     `json:"node"`
	Agents       []agents.Agent `json:"agents"`
	SamplePeriod time.Duration  `json:"sample_period"`
}

type nodeRecord struct {
	Hostname      string `json:"hostname"`
	MachineID     string `json:"machine_id"`
	KernelRelease string `json:"kernel_release"`
	KernelVersion string `json:"kernel_version"`
}

type processRecord struct {
	ID        event.ProcessID `json:"process"`
	PID       int             `json:"pid"`
	InnerPID  int             `json:"inner_pid"`
	ParentPID int             `json:"parent_pid"`
	Name      string          `json:"name"`
	Command   string          `json:"command"`
	Start     event.Time      `json:"start"`
	Container string          `json:"container,omitempty"`
	Pod       string          `json:"pod,omitempty"`
	Job       string          `json:"job,omitempty"`
	Rank      string          `json:"rank,omitempty"`
}

type threadRecord struct {
	ID      event.ThreadID  `json:"thread"`
	Process event.ProcessID `json:"process"`
	TID     int             `json:"tid"`
	Name    string          `json:"name"`
}

type counterRecord struct {
	ID      event.CounterID `json:"counter"`
	Name    string          `json:"name"`
	Unit    string          `json:"unit"`
	Agent   agents.ID       `json:"agent"`
	CPU     maybe[int]      `json:"cpu,omitzero"`
	Process event.ProcessID `json:"process,omitempty"`
	Source  string          `json:"source,omitempty"`
	// Divisor is the size of the stored unit, in Unit. It is zero if the two units are equal.
	Divisor float64 `json:"divisor,omitempty"`
}

type shortWaitsRecord struct {
	Thread   event.ThreadID `json:"thread"`
	Function string         `json:"function"`
	Start    event.Time     `json:"start"`
	End      event.Time     `json:"end"`
	Calls    uint64         `json:"calls"`
	Blocked  time.Duration  `json:"blocked"`
	Ranges   int64          `json:"ranges,omitempty"` // the string id of a rangeRecord
	Weight   event.Weight   `json:"weight,omitempty"`
}

// wallSampleRecord is the string ids of a wall-clock sample's wallAttributes and stack, its start, its duration, its sample
// count, and the string id of its rangeRecord. A journal record is an array of these.
type wallSampleRecord [6]int64

type gpuActivityRecord struct {
	Process    event.ProcessID        `json:"process"`
	GPU        maybe[agents.ID]       `json:"gpu,omitzero"`
	Start      event.Time             `json:"start"`
	End        event.Time             `json:"end"`
	Samples    uint32                 `json:"samples,omitempty"`
	IsMeasured bool                   `json:"is_measured,omitempty"`
	Times      gpuTimesRecord         `json:"times"`
	Kernels    []kernelActivityRecord `json:"kernels,omitempty"`
}

type gpuTimesRecord struct {
	Kernel     time.Duration `json:"kernel,omitempty"`
	Collective time.Duration `json:"collective,omitempty"`
	Copy       time.Duration `json:"copy,omitempty"`
	Unknown    time.Duration `json:"unknown,omitempty"`
	Idle       time.Duration `json:"idle,omitempty"`
}

// kernelActivityRecord is the id of a kernel's symbol row, the string id of its stack, its dispatch count, its sample count
// and its time in nanoseconds.
type kernelActivityRecord [5]int64

// ambiguousStackID is the stack of a kernelActivityRecord whose launch is ambiguous.
const ambiguousStackID = -1

type lossRecord struct {
	Time  event.Time     `json:"time"`
	Kind  event.LossKind `json:"kind"`
	Count uint64         `json:"count"`
	Bytes uint64         `json:"bytes"`
	// Start is absent only in recordings that were written before losses had an interval.
	Start        maybe[event.Time] `json:"start,omitzero"`
	End          event.Time        `json:"end,omitempty"`
	IsUpperBound bool              `json:"is_upper_bound,omitempty"`
}

type noticeRecord struct {
	Time    event.Time       `json:"time"`
	Process event.ProcessID  `json:"process,omitempty"`
	Text    string           `json:"text"`
	Kind    event.NoticeKind `json:"kind,omitempty"`
	PID     int              `json:"pid,omitempty"`
	Start   event.Time       `json:"start,omitempty"`
}

type exitRecord struct {
	Process event.ProcessID `json:"process"`
	Time    event.Time      `json:"time"`
}
