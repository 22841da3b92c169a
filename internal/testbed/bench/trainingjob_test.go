package bench

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

// The dimensions of the job of [generateTrainingJob].
const (
	jobRankCount, jobStackCount, jobKernelCount = 8, 2000, 500
	jobInterval                                 = 250 * time.Millisecond // of each GPU activity, as in a live stream
	kernelsPerInterval, samplesPerInterval      = 100, 25
)

// generateTrainingJob passes consumer the kernels and wall-clock samples of a job that runs for duration. The samplers' rates
// are fixed, so a real recording of this size would take as long to make.
func generateTrainingJob(duration time.Duration, consumer event.Consumer) error {
	random := rand.New(rand.NewPCG(1, 0))
	recording := eventtest.NewRecording()
	batch := event.Batch{Recording: recording, Stacks: generateStacks(random)}
	for id := 1; id <= jobRankCount; id++ {
		batch.Processes = append(batch.Processes, event.Process{ID: event.ProcessID(id), PID: 1000 + id, Name: "python3", Job: "1", Rank: fmt.Sprint(id - 1)})
		batch.Threads = append(batch.Threads, event.Thread{ID: event.ThreadID(id), Process: event.ProcessID(id), TID: 1000 + id})
	}
	kernels := make([]event.Kernel, jobKernelCount)
	for i := range kernels {
		kernels[i] = event.Kernel{
			Name:   fmt.Sprintf("void elementwise_kernel<%d, %s>(int)", i, strings.Repeat("Functor<float>, ", 12)),
			Symbol: fmt.Sprint("_Z18elementwise_kernel", i), CodeObject: "file:///usr/lib/libtorch_hip.so", State: event.GPUKernel,
		}
	}

	const sampleDuration = jobInterval / samplesPerInterval
	for start := recording.Start; start.Sub(recording.Start) < duration; start = start.Add(jobInterval) {
		for id := 1; id <= jobRankCount; id++ {
			activity := event.GPUActivity{
				Process: event.ProcessID(id), GPU: event.Known(recording.Agents[1+id%2].ID), Start: start, End: start.Add(jobInterval),
				Samples: samplesPerInterval, Times: event.GPUTimes{Idle: jobInterval},
			}
			for i, kernelIndex := range random.Perm(jobKernelCount)[:kernelsPerInterval] {
				kernel := event.KernelActivity{Kernel: kernels[kernelIndex], Dispatches: 1 + random.Uint64N(50)}
				if i < samplesPerInterval/2 {
					kernel.Samples, kernel.Time = 1, sampleDuration
					activity.Times.Kernel, activity.Times.Idle = activity.Times.Kernel+sampleDuration, activity.Times.Idle-sampleDuration
				}
				activity.Kernels = append(activity.Kernels, kernel)
			}
			batch.GPUActivities = append(batch.GPUActivities, activity)
			for i := range time.Duration(samplesPerInterval) {
				batch.WallSamples = append(batch.WallSamples, event.WallSample{
					Thread: event.ThreadID(id), Stack: event.StackID(1 + random.IntN(jobStackCount)), Samples: 1,
					Start: start.Add(i * sampleDuration), End: start.Add((i + 1) * sampleDuration),
					State: event.ThreadRunning, IsOnCPU: true, IsPrimary: true, GPUState: []event.GPUState{event.GPUKernel, event.GPUIdle}[i%2],
				})
			}
		}
		batch.Watermark = start.Add(jobInterval)
		if err := consumer.Consume(&batch); err != nil {
			return err
		}
		batch.Reset()
	}
	return nil
}

// generateStacks returns jobStackCount stacks of 40 Python frames, which differ more toward their innermost frames.
func generateStacks(random *rand.Rand) (stacks []event.Stack) {
	for id := range event.StackID(jobStackCount) {
		frames := make([]event.Frame, 40)
		for depth := range frames {
			variant := random.IntN(max(20-2*depth, 1))
			frames[depth] = event.Frame{
				Kind: event.PythonFrame, Function: fmt.Sprintf("forward_%d_%d", depth, variant), File: fmt.Sprintf("/job/layer%d.py", depth), Line: 10 + variant,
			}
		}
		stacks = append(stacks, event.Stack{ID: id + 1, Frames: frames})
	}
	return stacks
}
