package unwind

import "github.com/roctap/roctap/internal/objfile/ehframe"

// lazyValue is the value of a register in some frame. It is represented by its location until a rule needs it, so that
// unused saved registers never become inputs.
type lazyValue struct {
	origin   valueOrigin
	location Location
	addend   int64
}

type valueOrigin uint8

const (
	originUnknown      valueOrigin = iota
	originOutOfRange               // a slot outside the range of any snapshot
	originLocation                 // the snapshot's value at location, plus addend
	originStackPointer             // the snapshot's SP, plus addend
)

func newSlotValue(offset int64) lazyValue {
	if offset < 0 || offset > MaxStackSize-slotSize {
		return lazyValue{origin: originOutOfRange}
	}
	return lazyValue{origin: originLocation, location: Location{Offset: uint32(offset)}}
}

// unwindState is the state of unwinding one snapshot. It reads the snapshot only through readInput, and represents
// stack addresses only as offsets from SP, which guarantees that inputs is complete.
type unwindState struct {
	snapshot   *Snapshot
	registers  [ehframe.CFA + 1]lazyValue
	inputs     []Input
	stopReason StopReason // once set, nothing more is read and all results are invalid
}

func newUnwindState(snapshot *Snapshot, inputs []Input) unwindState {
	state := unwindState{snapshot: snapshot, inputs: inputs}
	for r := range ehframe.ReturnAddress {
		state.registers[r] = lazyValue{origin: originLocation, location: Location{InRegister: true, Register: r}}
	}
	state.registers[ehframe.RSP] = lazyValue{origin: originStackPointer}
	return state
}

func (state *unwindState) setStopReason(reason StopReason) {
	if state.stopReason == "" {
		state.stopReason = reason
	}
}

// unwindFrame applies row to the current registers, and returns the caller's frame.
func (state *unwindState) unwindFrame(row *ehframe.Row) Frame {
	sp := state.registers[ehframe.RSP].addend
	state.registers[ehframe.CFA] = lazyValue{}
	state.registers[ehframe.CFA] = state.evaluateRule(row.CFA)
	cfa := state.resolveStackOffset(&state.registers[ehframe.CFA])

	var callerRegisters [ehframe.CFA + 1]lazyValue
	for r := range ehframe.CFA {
		switch rule := row.Registers[r]; {
		case r == ehframe.RSP && (rule.Kind == ehframe.Unchanged || rule == row.CFA):
			callerRegisters[r] = state.registers[ehframe.CFA]
		case rule.Kind == ehframe.Unchanged || rule.IsRestored:
			if isCalleeSaved(r) {
				callerRegisters[r] = state.registers[r]
			}
		case rule.Kind == ehframe.Saved && rule.Base != ehframe.CFA && !row.IsSignalFrame:
			// GCC leaves a "saved at rbp + n" rule in effect after it has restored rbp. The slot then belongs to
			// another frame.
			if slotOffset := state.resolveStackOffset(&state.registers[rule.Base]) + int64(rule.Offset); slotOffset >= sp && slotOffset < cfa {
				callerRegisters[r] = state.evaluateRule(rule)
			}
		default:
			callerRegisters[r] = state.evaluateRule(rule)
		}
	}
	state.registers = callerRegisters

	callerSP := state.resolveStackOffset(&state.registers[ehframe.RSP])
	if callerSP < sp && !row.IsSignalFrame {
		state.setStopReason(StopInvalidFrame)
	}
	pc := state.readInput(state.registers[ehframe.ReturnAddress], false)
	return Frame{PC: pc, SP: state.snapshot.SP() + uint64(callerSP), IsReturn: !row.IsSignalFrame}
}

func isCalleeSaved(r ehframe.Register) bool {
	return r == ehframe.RBX || r == ehframe.RBP || r >= ehframe.R12 && r < ehframe.ReturnAddress
}

func (state *unwindState) evaluateRule(rule ehframe.Rule) (v lazyValue) {
	switch rule.Kind {
	case ehframe.Computed:
		v = state.registers[rule.Base]
		v.addend += int64(rule.Offset)
	case ehframe.Saved:
		v = newSlotValue(state.resolveStackOffset(&state.registers[rule.Base]) + int64(rule.Offset))
		v.addend = int64(rule.Addend)
	}
	return v
}

// resolveStackOffset interprets v as a stack address and returns its offset from SP. It updates v, so that v is read
// only once.
func (state *unwindState) resolveStackOffset(v *lazyValue) int64 {
	if v.origin != originStackPointer {
		*v = lazyValue{origin: originStackPointer, addend: int64(state.readInput(*v, true) - state.snapshot.SP())}
	}
	return v.addend
}

// readInput reads v from the snapshot and records it as an input. If v is unavailable, it sets the stop reason.
func (state *unwindState) readInput(v lazyValue, isStackAddress bool) uint64 {
	switch v.origin {
	case originUnknown:
		state.setStopReason(StopUnsupportedRule)
	case originOutOfRange:
		state.setStopReason(StopOutOfRange)
	case originStackPointer: // a stack address is not a valid return address
		state.setStopReason(StopInvalidFrame)
	}
	if state.stopReason != "" {
		return 0
	}
	content, isPresent := state.snapshot.Registers[v.location.Register], true
	if !v.location.InRegister {
		content, isPresent = state.snapshot.readSlot(v.location.Offset)
	}
	state.inputs = append(state.inputs, Input{Location: v.location, Value: content, IsStackAddress: isStackAddress, IsMissing: !isPresent})
	if !isPresent {
		state.setStopReason(StopBytesMissing)
	}
	return content + uint64(v.addend)
}
