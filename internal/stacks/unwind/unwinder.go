package unwind

import (
	"sync"

	"github.com/roctap/roctap/internal/objfile/ehframe"
)

// maxCachedRules limits the rule cache to about 6 MB.
const maxCachedRules = 16 << 10

// Locator returns the table of the file that is mapped at the runtime address pc, and the corresponding link-time
// address. The table is nil if there is none.
type Locator func(pc uint64) (table *ehframe.Table, address uint64)

// Unwinder caches unwind rules, and may be shared by any number of processes. Its zero value is ready to use, and it is
// safe for concurrent use.
type Unwinder struct {
	mu    sync.Mutex
	rules map[ruleKey]*unwindRule
}

// Unwind unwinds snapshot into stack, reusing the slices of stack. locate provides the call-frame information for each
// frame.
func (u *Unwinder) Unwind(snapshot *Snapshot, locate Locator, stack *Stack) {
	state := newUnwindState(snapshot, stack.Inputs[:0])
	frames := stack.Frames[:0]
	for frame := (Frame{PC: snapshot.IP, SP: snapshot.SP()}); state.stopReason == ""; {
		table, address := locate(frame.InstructionAddress())
		rule := u.lookupRule(ruleKey{table, address, frame.IsReturn})
		if rule.stopReason == StopInvalidFrame {
			state.setStopReason(StopInvalidFrame)
			break
		}
		frame.IsReturn = frame.IsReturn && !rule.hasSyntheticReturn
		frames = append(frames, frame)
		switch {
		case rule.stopReason != "":
			state.setStopReason(rule.stopReason)
		case len(frames) == MaxFrames:
			state.setStopReason(StopTooManyFrames)
		default:
			frame = state.unwindFrame(&rule.row)
		}
	}
	*stack = Stack{Frames: frames, StopReason: state.stopReason, Inputs: state.inputs}
}

func (u *Unwinder) lookupRule(key ruleKey) *unwindRule {
	u.mu.Lock()
	rule := u.rules[key]
	u.mu.Unlock()
	if rule != nil {
		return rule
	}
	rule = readUnwindRule(key)

	u.mu.Lock()
	defer u.mu.Unlock()
	if u.rules == nil || len(u.rules) == maxCachedRules {
		u.rules = make(map[ruleKey]*unwindRule)
	}
	u.rules[key] = rule
	return rule
}
