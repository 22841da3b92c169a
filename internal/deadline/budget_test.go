package deadline

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestBudgetWaitChargesExpiredIntervals(t *testing.T) {
	const ms = time.Millisecond
	for name, test := range map[string]struct {
		budget, duration                   time.Duration
		expectedElapsed, expectedRemaining time.Duration
		expectedErr                        error
	}{
		"shorter than MinTimeout":     {time.Second, 99 * ms, 99 * ms, time.Second, nil},
		"within the budget":           {time.Second, 250 * ms, 250 * ms, 800 * ms, nil},
		"over the budget":             {250 * ms, time.Hour, 250 * ms, 0, ErrTimeout},
		"exhausted budget":            {0, time.Hour, MinTimeout, -MinTimeout, ErrTimeout},
		"exhausted budget, fast wait": {0, 99 * ms, 99 * ms, 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				budget, done, start := Budget(test.budget), make(chan struct{}), time.Now()
				defer time.AfterFunc(test.duration, func() { close(done) }).Stop()
				err := budget.Wait(done, nil)
				elapsed, remainingBudget := time.Since(start), time.Duration(budget)
				if !errors.Is(err, test.expectedErr) || elapsed != test.expectedElapsed || remainingBudget != test.expectedRemaining {
					t.Errorf("Wait returned %v after %v with %v remaining; expected %v after %v with %v remaining",
						err, elapsed, remainingBudget, test.expectedErr, test.expectedElapsed, test.expectedRemaining)
				}
			})
		})
	}
}

func TestBudgetWaitEndsOnCancellation(t *testing.T) {
	canceled := make(chan struct{})
	close(canceled)
	if err := new(Budget(time.Hour)).Wait(nil, canceled); !errors.Is(err, context.Canceled) {
		t.Errorf("Wait returned %v, expected context.Canceled", err)
	}
}
