package deadline

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const testInterval = 20 * time.Millisecond

func returnNil() error { return nil }

func TestWatchdogAbandonsBlockedOperation(t *testing.T) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	reader := os.NewFile(uintptr(pipe[0]), "pipe") // blocking, so a read sleeps in the kernel
	defer reader.Close()
	var blockedGuard, otherGuard Guard
	abandoned, exited, cleanedUp := make(chan struct{}), make(chan struct{}), false
	watchdog := NewWatchdog(testInterval, func() { close(abandoned) })
	go func() {
		defer close(exited)
		err := watchdog.Run(&blockedGuard, func() error {
			_, err := reader.Read(make([]byte, 1))
			return err
		}, func() { cleanedUp = blockedGuard.IsBusy() })
		t.Errorf("Run returned %v for an abandoned operation", err)
	}()

	<-abandoned
	if err := watchdog.Run(&blockedGuard, returnNil, nil); !errors.Is(err, ErrBusy) {
		t.Errorf("operation on a busy guard: Run returned %v, expected ErrBusy", err)
	}
	if err := watchdog.Run(&otherGuard, returnNil, nil); err != nil {
		t.Errorf("Run on another guard returned %v, expected nil", err)
	}
	unix.Close(pipe[1])
	if <-exited; !cleanedUp {
		t.Error("cleanup did not run before the guard was released")
	}
	if err := watchdog.Run(&blockedGuard, returnNil, nil); err != nil {
		t.Errorf("Run after recovery returned %v, expected nil", err)
	}
}

// The spinning thread is in the same state, runnable, as one that is waiting for a CPU.
func TestWatchdogKeepsRunnableOperation(t *testing.T) {
	watchdog := NewWatchdog(testInterval, func() { t.Error("a runnable operation was abandoned") })
	err := watchdog.Run(new(Guard), func() error {
		for start := time.Now(); time.Since(start) < 5*testInterval; {
			continue
		}
		return nil
	}, func() {})
	if err != nil {
		t.Error(err)
	}
}

func TestWatchdogRunDoesNotAllocate(t *testing.T) {
	watchdog, guard := NewWatchdog(time.Hour, nil), new(Guard)
	allocations := testing.AllocsPerRun(100, func() {
		callCount := 0
		_ = watchdog.Run(guard, func() error { callCount++; return nil }, func() { callCount-- })
	})
	if allocations != 0 {
		t.Errorf("Run makes %v allocations per operation, expected 0", allocations)
	}
}
