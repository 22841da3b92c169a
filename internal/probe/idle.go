package probe

import (
	"sync"
	"time"
)

// idleTimeout is the minimum timeout of a wait for records while the host is idle.
const idleTimeout = time.Second

// idleState tracks whether the host is idle: tracing is system-wide and no process has loaded ROCm.
// That can last for weeks, so polling and sampling are reduced meanwhile.
type idleState struct {
	mutex         sync.Mutex
	isEnabled     bool            // false if tracing is not system-wide, or after [Probes.DisableIdleMode]
	rocmProcesses map[uint32]bool // by process id
	listeners     []func()
}

func (s *idleState) isIdle() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.isIdleLocked()
}

func (s *idleState) isIdleLocked() bool { return s.isEnabled && len(s.rocmProcesses) == 0 }

// addListener registers onChange to be called whenever the result of isIdle changes. onChange must not block, because
// the transition races with a process's first copy.
func (s *idleState) addListener(onChange func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.listeners = append(s.listeners, onChange)
}

// applyUpdate calls update with the mutex held, and notifies the listeners if the result of isIdle changed.
func (s *idleState) applyUpdate(update func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	wasIdle := s.isIdleLocked()
	if update(); wasIdle != s.isIdleLocked() {
		for _, onChange := range s.listeners {
			onChange()
		}
	}
}

func (s *idleState) setROCmLoaded(processID uint32, isLoaded bool) {
	s.applyUpdate(func() {
		if isLoaded {
			s.rocmProcesses[processID] = true
		} else {
			delete(s.rocmProcesses, processID)
		}
	})
}

// waitForRecords calls [ringReader.waitForRecords], and raises timeout to idleTimeout while the host is idle.
// ring.interruptWait must be registered as a listener.
func (s *idleState) waitForRecords(ring *ringReader, timeout time.Duration, shouldWake func() bool) error {
	if !s.isIdle() {
		return ring.waitForRecords(timeout, shouldWake)
	}
	return ring.waitForRecords(max(timeout, idleTimeout), func() bool { return shouldWake() || !s.isIdle() })
}

// DisableIdleMode permanently disables the longer timeouts that apply while no process has loaded ROCm, and interrupts the
// waits that use them.
func (p *Probes) DisableIdleMode() { p.idle.applyUpdate(func() { p.idle.isEnabled = false }) }
