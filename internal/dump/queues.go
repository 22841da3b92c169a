package dump

import (
	"cmp"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/queues"
)

// progressInterval is the time between the two reads that show whether a queue advances.
const progressInterval = 200 * time.Millisecond

// Queue is one AQL queue of a [Process].
type Queue struct {
	ID     uint64          `json:"id"`
	GPU    *int            `json:"gpu"`   // its index, or nil if unknown
	Depth  uint64          `json:"depth"` // the number of packets that have not been consumed
	Head   queues.HeadKind `json:"head"`
	Kernel string          `json:"kernel,omitempty"` // set if the head is a kernel
	// HasAdvanced is set if the queue consumed a packet within [progressInterval]. It is nil for a new queue.
	HasAdvanced *bool `json:"has_advanced"`
}

// readQueues returns the queues of process pid. It takes [progressInterval] unless there are none, and may block.
func readQueues(pid int, allAgents agents.List) ([]Queue, error) {
	earlierSnapshots, err := queues.TakeSnapshot(pid, allAgents)
	if err != nil || len(earlierSnapshots) == 0 {
		return nil, err
	}
	time.Sleep(progressInterval)
	snapshots, err := queues.TakeSnapshot(pid, allAgents)
	foundQueues := make([]Queue, len(snapshots))
	for i, snapshot := range snapshots {
		queue := &foundQueues[i]
		*queue = Queue{ID: snapshot.ID, Depth: snapshot.Depth, Head: snapshot.Head}
		if snapshot.GPU.Known {
			queue.GPU = new(allAgents[snapshot.GPU.Value].GPUIndex)
		}
		if snapshot.Head == queues.HeadKernel {
			queue.Kernel = cmp.Or(snapshot.Kernel.Name, event.UnknownKernelName)
		}
		if index := slices.IndexFunc(earlierSnapshots, func(earlierSnapshot queues.QueueSnapshot) bool { return earlierSnapshot.ID == snapshot.ID }); index >= 0 {
			queue.HasAdvanced = new(snapshot.HasAdvancedSince(&earlierSnapshots[index]))
		}
	}
	return foundQueues, err
}

// writeQueues writes a row for each queue to table, after a heading if there is one.
func (s *Snapshot) writeQueues(table *tabwriter.Writer) {
	if !slices.ContainsFunc(s.Processes, func(process Process) bool { return len(process.Queues) > 0 }) {
		return
	}
	writeRow(table)
	writeRow(table, "PID", "RANK", "GPU", "QUEUE", "DEPTH", "ADVANCED", "HEAD")
	for _, process := range s.Processes {
		for _, queue := range process.Queues {
			gpuText, progressText := "-", "-"
			if queue.GPU != nil {
				gpuText = strconv.Itoa(*queue.GPU)
			}
			if queue.HasAdvanced != nil {
				progressText = map[bool]string{true: "yes", false: "no"}[*queue.HasAdvanced]
			}
			writeRow(table, strconv.Itoa(process.PID), cmp.Or(process.Rank, "-"), gpuText, strconv.FormatUint(queue.ID, 10),
				strconv.FormatUint(queue.Depth, 10), progressText, cmp.Or(queue.Kernel, "["+string(queue.Head)+"]"))
		}
	}
}
