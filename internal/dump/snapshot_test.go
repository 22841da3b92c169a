package dump

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/queues"
)

// newRank returns a process whose only thread is in function, and has a native frame for each of frameNames.
func newRank(pid int, rank, function string, frameNames ...string) Process {
	thread := Thread{TID: pid, Name: "python3", State: "running", Function: function}
	for _, name := range frameNames {
		thread.frames = append(thread.frames, event.Frame{Function: name})
	}
	thread.frames = append(thread.frames, event.Frame{Kind: event.PythonFrame, Function: "train", File: "/src/train.py", Line: 7})
	return Process{PID: pid, Name: "python3", Rank: rank, UsesROCm: true, Threads: []Thread{thread}}
}

func TestSnapshotTextGroupsRanksAndEscapesNames(t *testing.T) {
	const wait = "hipStreamSynchronize"
	processes := []Process{newRank(11, "10", wait, "sched_yield", wait), newRank(12, "9", wait, wait), newRank(13, "11", "", "read\x1b[2J\t")}
	processes[0].Queues = []Queue{{ID: 1, GPU: new(3), Depth: 2, Head: queues.HeadKernel, Kernel: "all\nreduce", HasAdvanced: new(false)}}
	processes[2].Queues = []Queue{{ID: 4, Head: queues.HeadEmpty}}
	var output strings.Builder
	if err := newSnapshot(time.Time{}, processes, nil).WriteText(&output); err != nil {
		t.Fatal(err)
	}
	const expected = `PID  RANK  NAME     THREADS  STACK  STATE    IN
12   9     python3  1        #2     running  hipStreamSynchronize from train
11   10    python3  1        #2     running  hipStreamSynchronize from train
13   11    python3  1        #1     running  read\x1b[2J\t from train

PID  RANK  GPU  QUEUE  DEPTH  ADVANCED  HEAD
11   10    3    1      2      no        all\nreduce
13   11    -    4      0      -         [empty]

#1  thread 13 of rank 11: python3 (running)
  read\x1b[2J\t
  train (train.py:7)

#2  2 threads of ranks 9-10: python3 (2 running)
  hipStreamSynchronize
  train (train.py:7)
`
	if diff := cmp.Diff(expected, output.String()); diff != "" {
		t.Errorf("WriteText: -expected +actual:\n%s", diff)
	}
}
