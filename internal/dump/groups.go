package dump

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// relevance orders stacks by how likely they are to explain a hang, from the most likely.
type relevance int

const (
	relevanceDriver  relevance = iota // the main thread of a ROCm process, or a thread in a runtime call
	relevanceOther                    // any other thread of the application
	relevanceRuntime                  // a thread that a runtime started
	relevanceNoROCm                   // a thread of a process without ROCm, such as a launcher
)

func (m member) computeRelevance() relevance {
	switch {
	case !m.process.UsesROCm:
		return relevanceNoROCm
	case m.thread.IsRuntimeThread:
		return relevanceRuntime
	case m.thread.TID == m.process.PID || m.thread.Function != "":
		return relevanceDriver
	}
	return relevanceOther
}

// addMember adds m to s. The members of one process must be added consecutively.
func (s *Stack) addMember(m member) {
	if len(s.PIDs) == 0 || s.PIDs[len(s.PIDs)-1] != m.process.PID {
		s.PIDs = append(s.PIDs, m.process.PID)
	}
	s.ThreadCount, s.members, s.relevance = s.ThreadCount+1, append(s.members, m), min(s.relevance, m.computeRelevance())
}

// findCallIndex returns the index of the frame of the outermost runtime or MPI call of thread, or zero. Such calls
// busy-wait, so threads that wait at the same call site differ in the frames below it.
func findCallIndex(thread *Thread) int {
	for index, frame := range slices.Backward(thread.frames) {
		if frame.Function == thread.Function || strings.HasPrefix(strings.TrimPrefix(frame.Function, "P"), "MPI_") {
			return index
		}
	}
	return 0
}

// groupStacks returns the distinct stacks of the threads of processes, and sets each thread's StackID and InnerFrames. Among
// stacks of equal relevance the rarest is first, since the rank that differs usually causes a hang.
func groupStacks(processes []Process) []Stack {
	stacks, indexByKey := []Stack{}, map[string]int{}
	for i := range processes {
		process := &processes[i]
		for j := range process.Threads {
			thread := &process.Threads[j]
			frames, callIndex := convertFrames(thread.frames), findCallIndex(thread)
			thread.InnerFrames, frames = frames[:callIndex], frames[callIndex:]
			var key strings.Builder
			for _, frame := range frames {
				fmt.Fprintf(&key, "%q%q%d", frame.Function, frame.File, frame.Line)
			}
			index, found := indexByKey[key.String()]
			if !found {
				index, indexByKey[key.String()], stacks = len(stacks), len(stacks), append(stacks, Stack{Frames: frames, relevance: relevanceNoROCm})
			}
			stacks[index].addMember(member{process, thread})
		}
	}
	slices.SortStableFunc(stacks, func(first, second Stack) int {
		return cmp.Or(cmp.Compare(first.relevance, second.relevance), cmp.Compare(len(first.PIDs), len(second.PIDs)))
	})
	for i := range stacks {
		stacks[i].ID = i + 1
		for _, m := range stacks[i].members {
			m.thread.StackID = i + 1
		}
	}
	return stacks
}
