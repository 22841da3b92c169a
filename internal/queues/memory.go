package queues

import (
	"github.com/roctap/roctap/internal/deadline"
	"github.com/roctap/roctap/internal/procmem"
)

// guardedMemory is a [procmem.Reader] for the goroutine that [guardedMemory.runLoop] starts.
type guardedMemory struct {
	*procmem.Reader
	abandoned chan struct{}
}

// newGuardedMemory returns a guardedMemory that calls onDisable for each space whose /proc/PID/mem it stops reading.
func newGuardedMemory(onDisable func(space procmem.AddressSpace, cause error)) *guardedMemory {
	abandoned := make(chan struct{})
	return &guardedMemory{procmem.NewReader(func() { abandoned <- struct{}{} }, onDisable), abandoned}
}

// bindProcess returns the function that reads space through m.
func (m *guardedMemory) bindProcess(space procmem.AddressSpace) readFunc {
	return func(address uint64, buffer []byte) bool { return m.Read(space, address, buffer) }
}

// runLoop runs loop until it returns, and then closes the files of m. Whenever a read blocks, it calls loop again on another
// goroutine, so loop must keep its state consistent across each read.
func (m *guardedMemory) runLoop(loop func()) {
	deadline.RunUntilReturn(m.abandoned, func() struct{} {
		loop()
		return struct{}{}
	})
	m.ReleaseSpaces(func(procmem.AddressSpace) bool { return true })
}

// reportDisabledFile is the callback of a [guardedMemory] for p.
func (p *process) reportDisabledFile(cause error) {
	p.addNoticeOnce("has memory behind a render node that is no longer read, so some of its kernels may be unknown: %v", cause)
}
