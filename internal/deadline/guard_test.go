package deadline

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func returnOne() (int, error) { return 1, nil }

func TestGuardReturnsResultAndError(t *testing.T) {
	var guard Guard
	got, err := guard.Run(new(Budget(time.Minute)), func() (int, error) { return 7, io.EOF })
	if got != 7 || !errors.Is(err, io.EOF) || guard.IsBusy() {
		t.Errorf("Run returned %d, %v, busy: %t; expected 7, EOF, busy: false", got, err, guard.IsBusy())
	}
}

func TestGuardRejectsOperationsUntilAbandonedOneReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var blockedGuard, otherGuard Guard
		budget, unblock := new(Budget(time.Second)), make(chan struct{})
		if got, err := blockedGuard.Run(budget, func() (int, error) { <-unblock; return 7, nil }); got != 0 || !errors.Is(err, ErrTimeout) {
			t.Errorf("blocked operation: Run returned %d, %v; expected 0, ErrTimeout", got, err)
		}
		if _, err := blockedGuard.Run(budget, returnOne); !errors.Is(err, ErrBusy) {
			t.Errorf("operation on a busy guard: Run returned %v, expected ErrBusy", err)
		}
		if _, err := otherGuard.Run(new(Budget), returnOne); err != nil {
			t.Errorf("Run on another guard returned %v, expected nil", err)
		}
		close(unblock)
		synctest.Wait()
		if got, err := blockedGuard.Run(budget, returnOne); got != 1 || err != nil {
			t.Errorf("operation after recovery: Run returned %d, %v; expected 1", got, err)
		}
	})
}

func TestGuardConvertsPanicToError(t *testing.T) {
	var guard Guard
	_, err := guard.Run(new(Budget(time.Minute)), func() (int, error) { panic("bad offset") })
	if !errors.Is(err, ErrPanic) || !strings.Contains(err.Error(), "bad offset") || guard.IsBusy() {
		t.Errorf("Run returned %v, busy: %t; expected ErrPanic with the panic's value, busy: false", err, guard.IsBusy())
	}
}
