package tracer_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/tracer"
)

// startIdleProcessTracer traces a process that outlives the test. The test fails if it leaks a BPF file descriptor.
func startIdleProcessTracer(t *testing.T) *tracer.Tracer {
	t.Helper()
	testbed.RequireRoot(t)
	sleepProcess := testbed.StartCommand(t, exec.Command("sleep", "1000"))
	initialCount := countBPFDescriptors()
	tr, err := tracer.Start(t.Context(), tracer.Config{PIDs: []int{sleepProcess.PID}})
	if err != nil {
		t.Fatal(err)
	}
	if countBPFDescriptors() <= initialCount {
		t.Fatal("the tracer has no BPF descriptor in /proc/self/fd")
	}
	t.Cleanup(func() {
		if leakedCount := countBPFDescriptors() - initialCount; leakedCount > 0 {
			t.Errorf("%d BPF descriptors were leaked, expected 0", leakedCount)
		}
	})
	return tr
}

func countBPFDescriptors() (descriptorCount int) {
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, descriptor := range descriptors {
		if name, _ := os.Readlink(descriptor); strings.HasPrefix(name, "anon_inode:bpf") {
			descriptorCount++
		}
	}
	return descriptorCount
}

func assertRunError(t *testing.T, tr *tracer.Tracer, expected error, onBatch func()) {
	t.Helper()
	err := tr.Run(t.Context(), event.ConsumerFunc(func(*event.Batch) error {
		onBatch()
		return nil
	}))
	if !errors.Is(err, expected) {
		t.Errorf("Run returned %v, expected %v", err, expected)
	}
}

func TestRunFailsAfterConcurrentCloses(t *testing.T) {
	tr := startIdleProcessTracer(t)
	var closers sync.WaitGroup
	closers.Go(tr.Close)
	closers.Go(tr.Close)
	closers.Wait()
	assertRunError(t, tr, tracer.ErrUsed, func() { t.Error("a closed tracer delivered a batch") })
	if processCount, _ := tr.Processes(); processCount != 0 {
		t.Errorf("a closed tracer has %d processes, expected 0", processCount)
	}
}

func TestRunRejectsNestedRunAndEndsOnClose(t *testing.T) {
	tr := startIdleProcessTracer(t)
	assertRunError(t, tr, tracer.ErrNoROCm, func() {
		assertRunError(t, tr, tracer.ErrUsed, func() {})
		tr.Close()
	})
}

func TestCloseReleasesResourcesAfterConsumerPanic(t *testing.T) {
	tr := startIdleProcessTracer(t)
	defer func() {
		if got := recover(); got != "consumer" {
			t.Errorf("recovered %v, expected the consumer's panic", got)
		}
	}()
	defer tr.Close()
	assertRunError(t, tr, nil, func() { panic("consumer") })
}

func TestStartLaunchesNothingIfContextIsCanceled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	command := exec.Command("true")
	if _, err := tracer.Start(ctx, tracer.Config{Command: command}); !errors.Is(err, context.Canceled) || command.Process != nil {
		t.Errorf("Start returned %v and started the process %v, expected context.Canceled and no process", err, command.Process)
	}
}

// recordingContext records the time of the last call of Err, which Start makes after it has attached.
type recordingContext struct {
	context.Context
	lastErrTime atomic.Int64
}

func (c *recordingContext) Err() error {
	c.lastErrTime.Store(int64(ktime.Now()))
	return c.Context.Err()
}

func TestRecordingStartsAfterAttachment(t *testing.T) {
	testbed.RequireRoot(t)
	sleepProcess, ctx := testbed.StartCommand(t, exec.Command("sleep", "1000")), &recordingContext{Context: t.Context()}
	tr, err := tracer.Start(ctx, tracer.Config{PIDs: []int{sleepProcess.PID}})
	testbed.RequireNoError(t, err)
	defer tr.Close()

	var start event.Time
	_ = tr.Run(t.Context(), event.ConsumerFunc(func(batch *event.Batch) error {
		start = batch.Recording.Start
		return errors.New("stop after one batch")
	}))
	if attachTime := event.Time(ctx.lastErrTime.Load()); start < attachTime {
		t.Errorf("the recording starts %v before its probes were attached", attachTime.Sub(start))
	}
}
