// Package procmem reads the memory and the mappings of another process, without stopping it.
package procmem

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/deadline"
)

// watchdogInterval is the time between checks of the current read. A read that is blocked at two consecutive
// checks is slow.
const watchdogInterval = 20 * time.Millisecond

// errSlowRead is the cause that [Reader] reports after a slow read of /proc/PID/mem.
var errSlowRead = fmt.Errorf("a read of /proc/PID/mem blocked for over %v", watchdogInterval)

// AddressSpace is the memory of one process, from its fork or exec to its exec or exit. Both methods can block.
type AddressSpace interface {
	// ReadMemory fills buffer with process_vm_readv, which fails on a render node's mapping.
	ReadMemory(address uint64, buffer []byte) error
	// OpenMemory opens /proc/PID/mem.
	OpenMemory() (*os.File, error)
}

// Reader reads the memory of processes, on one goroutine that must not stall. A read can block indefinitely, on a
// driver's lock or on a page that the process serves by FUSE, so it runs under a [deadline.Watchdog].
type Reader struct {
	onAbandon func()
	onDisable func(space AddressSpace, cause error)

	watchdog     *deadline.Watchdog
	states       map[AddressSpace]*spaceState
	scratch      []byte      // replaced after an abandoned read, which may still write to it
	currentState *spaceState // of the latest read
	usesFile     bool        // that read is of /proc/PID/mem
}

type spaceState struct {
	space          AddressSpace
	guard          deadline.Guard
	file           *os.File // opened on first use
	isFileDisabled bool
}

// NewReader returns a Reader. After a slow read it calls onAbandon, from which point a new goroutine may
// take over the state of the reading one. It calls onDisable once for each space whose /proc/PID/mem it stops reading.
// Neither callback may call the Reader synchronously.
func NewReader(onAbandon func(), onDisable func(space AddressSpace, cause error)) *Reader {
	r := &Reader{onAbandon: onAbandon, onDisable: onDisable, states: map[AddressSpace]*spaceState{}}
	r.watchdog = deadline.NewWatchdog(watchdogInterval, r.abandonRead)
	return r
}

// Read fills buffer from address in space, and reports whether it could. It fails immediately while an earlier read
// of space is blocked. If it is abandoned, it ends its goroutine instead of returning.
func (r *Reader) Read(space AddressSpace, address uint64, buffer []byte) bool {
	state := r.states[space]
	if state == nil {
		state = &spaceState{space: space}
		r.states[space] = state
	}
	if state.guard.IsBusy() {
		return false
	}
	r.scratch = append(r.scratch[:0], buffer...)
	scratch := r.scratch

	// process_vm_readv is called first even where it must fail. It absorbs the wait for mmap_lock during a long fork,
	// which does not affect the process and must not count as a slow read of the file.
	err := r.runWatched(state, false, func() error { return space.ReadMemory(address, scratch) })
	if err != nil && !state.isFileDisabled {
		err = r.runWatched(state, true, func() error { return state.readFile(address, scratch) })
		if err != nil && state.file == nil && !isProcessExitError(err) {
			r.disableFile(state, err)
		}
	}
	copy(buffer, scratch)
	return err == nil
}

// IsBlocked reports whether an abandoned read of space has yet to return.
func (r *Reader) IsBlocked(space AddressSpace) bool {
	state := r.states[space]
	return state != nil && state.guard.IsBusy()
}

// IsDegraded reports whether a read of space can fail although its address is mapped, because an earlier read is still
// blocked or /proc/PID/mem is no longer read.
func (r *Reader) IsDegraded(space AddressSpace) bool {
	state := r.states[space]
	return state != nil && (state.guard.IsBusy() || state.isFileDisabled)
}

func isProcessExitError(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH)
}

func (s *spaceState) readFile(address uint64, buffer []byte) (err error) {
	if s.file == nil {
		if s.file, err = s.space.OpenMemory(); err != nil {
			return err
		}
	}
	_, err = s.file.ReadAt(buffer, int64(address))
	return err
}

func (s *spaceState) closeFile() {
	if s.file != nil {
		s.file.Close()
		s.file = nil
	}
}

func (r *Reader) disableFile(state *spaceState, cause error) {
	state.isFileDisabled = true
	r.onDisable(state.space, cause)
}

// runWatched runs read under the watchdog. If read is abandoned, the file of state is closed when it returns.
func (r *Reader) runWatched(state *spaceState, usesFile bool, read func() error) error {
	r.currentState, r.usesFile = state, usesFile
	return r.watchdog.Run(&state.guard, read, state.closeFile)
}

// abandonRead is the watchdog's callback. It leaves the scratch buffer to the blocked read.
func (r *Reader) abandonRead() {
	r.scratch = nil
	if r.usesFile {
		r.disableFile(r.currentState, errSlowRead)
	}
	r.onAbandon()
}

// ReleaseSpaces closes the files of the spaces for which hasEnded is true. No Read may be in progress, unless abandoned.
func (r *Reader) ReleaseSpaces(hasEnded func(AddressSpace) bool) {
	for space, state := range r.states {
		if !state.guard.IsBusy() && hasEnded(space) { // an abandoned read closes its file itself
			state.closeFile()
			delete(r.states, space)
		}
	}
}
