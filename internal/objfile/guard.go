package objfile

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/roctap/roctap/internal/deadline"
)

// readBudget is the total time that the slow reads under one [readGuard] may take. It is enough to load the largest
// DWARF that is accepted.
const readBudget = 5 * time.Second

// readGuard protects its caller from a file that blocks, or that makes a parser panic.
type readGuard struct {
	guard     deadline.Guard
	budget    deadline.Budget
	onFailure func(cause error)
}

func newReadGuard(onFailure func(cause error)) *readGuard {
	return &readGuard{budget: deadline.Budget(readBudget), onFailure: onFailure}
}

// runRead returns the results of read, as [deadline.Guard.Run] does, and passes a timeout or a panic to onFailure.
func (g *readGuard) runRead[T any](read func() (T, error)) (T, error) {
	result, err := g.guard.Run(&g.budget, read)
	if errors.Is(err, deadline.ErrTimeout) || errors.Is(err, deadline.ErrPanic) {
		g.onFailure(fmt.Errorf("read file: %w", err))
	}
	return result, err
}

// guardedReader is an [io.ReaderAt] that returns an error where contents would block.
type guardedReader struct {
	guard    *readGuard
	contents io.ReaderAt
}

func (r guardedReader) ReadAt(buffer []byte, offset int64) (int, error) {
	data, err := r.guard.runRead(func() ([]byte, error) {
		scratch := make([]byte, len(buffer)) // an abandoned read can complete after the caller has reused buffer
		byteCount, err := r.contents.ReadAt(scratch, offset)
		return scratch[:byteCount], err
	})
	return copy(buffer, data), err
}
