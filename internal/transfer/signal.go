package transfer

import (
	"unsafe"

	"github.com/roctap/roctap/internal/probe"
)

// signalState is the value and the timestamps of an HSA signal. The engine writes the ticks before it decrements the
// value.
type signalState struct {
	value                int64
	startTicks, endTicks uint64
	isSharedPair         bool // the ticks are from the fields that kernels and barriers also write
}

func getSignalState(record *probe.Call) signalState {
	state := &record.Copy.Submission.State
	return signalState{state.Value, state.StartTicks, state.EndTicks, state.SharedTicks}
}

// hasTicksAfter reports whether s has valid ticks that are later than those of initialState.
func (s signalState) hasTicksAfter(initialState signalState) bool {
	return s.startTicks > initialState.endTicks && s.endTicks > s.startTicks
}

// hasSharedTicks reports whether an earlier use has left an end timestamp in the shared fields. A signal that
// was created for one copy, as rocprofiler-sdk's substitute is, has none.
func (s signalState) hasSharedTicks() bool { return s.isSharedPair && s.endTicks != 0 }

// signalObject is the runtime's object behind an hsa_signal_t, which starts with struct hsa_signal in bpf/submission.h.
type signalObject struct {
	_                                uint64
	value                            int64
	_                                [2]uint64
	sharedStartTicks, sharedEndTicks uint64
	_                                [2]uint64
	startTicks                       uint64 // SDMA's own, before ROCm 10.3
	_                                uint64
	checkWord                        uint64
	_                                uint64
	endTicks                         uint64
	_                                [3]uint64
}

const (
	signalCheckWord = 0x71fcca6a3d5d5276
	signalSize      = uint64(unsafe.Sizeof(signalObject{}))
	// signalPrefixSize is the size of the fields up to endTicks.
	signalPrefixSize = uint64(unsafe.Offsetof(signalObject{}.endTicks)) + 8
)

type readResult int

const (
	signalValid   readResult = iota
	signalInvalid            // the memory no longer holds a signal
	readFailed               // the signal's state is unknown
)

// parseState returns the state of object, if the result is signalValid.
func (object *signalObject) parseState() (signalState, readResult) {
	switch {
	case object.checkWord != signalCheckWord:
		return signalState{}, signalInvalid
	case object.endTicks == 0:
		return signalState{object.value, object.sharedStartTicks, object.sharedEndTicks, true}, signalValid
	default:
		return signalState{object.value, object.startTicks, object.endTicks, false}, signalValid
	}
}

// readSignals fills p.signalBuffer with the consecutive signals from firstAddress to lastAddress in process, and reports
// whether it could.
func (p *SignalPoller) readSignals(process uint32, firstAddress, lastAddress uint64) bool {
	p.readCount++
	return p.readMemory(process, firstAddress, probe.Bytes(&p.signalBuffer)[:lastAddress-firstAddress+signalPrefixSize])
}

// readSignal returns the state of the signal at address in process, if the result is signalValid.
func (p *SignalPoller) readSignal(process uint32, address uint64) (signalState, readResult) {
	if !p.readSignals(process, address, address) {
		return signalState{}, readFailed
	}
	return p.signalBuffer[0].parseState()
}

// pollSignalPage finds the complete copies among head and its nearest successors whose signals are in one page, with one read. HIP
// allocates a stream's signals together. A single page has a single placement, so no signal in VRAM is read.
func (p *SignalPoller) pollSignalPage(head *submission) {
	submissions := make([]*submission, 0, maxCompletionsPerPoll)
	firstAddress, lastAddress := head.signal, head.signal
	for s, index := head, 0; s != nil && index < maxCompletionsPerPoll; s, index = s.next, index+1 {
		if s.completeTime == 0 && s.process == head.process && s.signal>>pageBits == head.signal>>pageBits && s.signal%signalSize == head.signal%signalSize {
			submissions, firstAddress, lastAddress = append(submissions, s), min(firstAddress, s.signal), max(lastAddress, s.signal)
		}
	}
	if len(submissions) < 2 || !p.readSignals(head.process, firstAddress, lastAddress) {
		return
	}
	p.lastReadTime = p.now()
	for _, s := range submissions {
		if state, result := p.signalBuffer[(s.signal-firstAddress)/signalSize].parseState(); result == signalValid && state.value <= 0 {
			s.completeTime = p.lastReadTime
			s.setFinalState(state)
		}
	}
}
