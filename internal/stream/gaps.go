package stream

import (
	"math"
	"slices"

	"github.com/roctap/roctap/event"
)

// maxOpenGaps bounds the length of an [OpenGaps].
const maxOpenGaps = 100

// OpenGaps is the gaps that still apply, for a consumer that shows only a later part of the stream. Its notices refer to no
// [event.ProcessID].
type OpenGaps []event.Notice

// Add appends notice if it is a gap with no end. If g is full, its last gap also represents notice, and never closes.
func (g *OpenGaps) Add(notice event.Notice) {
	switch _, end := notice.Interval(); {
	case !notice.IsGap() || end != math.MaxInt64:
	case len(*g) == maxOpenGaps:
		(*g)[maxOpenGaps-1].PID = 0
	default:
		notice.Process = 0
		*g = append(*g, notice)
	}
}

// CloseProcess removes the gaps of the process pid, which exited or called exec at exitTime.
func (g *OpenGaps) CloseProcess(pid int, exitTime event.Time) {
	*g = slices.DeleteFunc(*g, func(gap event.Notice) bool { return gap.PID != 0 && gap.PID == pid && gap.Start < exitTime })
}
