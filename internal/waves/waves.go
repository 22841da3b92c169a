// Package waves counts the waves in each state over time, from a thread trace that rocprofv3 has decoded.
package waves

import (
	"encoding/json"
	"fmt"
	"iter"

	"github.com/roctap/roctap/internal/stepfn"
)

// State is the execution state of a wave, with AMD's numbering.
type State int

// The wave states.
const (
	Empty State = iota // the slot has no wave
	Idle
	Executing
	Waiting
	Stalled
	stateCount
)

func (s State) String() string {
	return [stateCount]string{"empty", "idle", "executing", "waiting", "stalled"}[s]
}

// ID identifies a wave by its shader engine, SIMD and slot. Number orders the successive waves of one slot.
type ID struct{ Engine, SIMD, Slot, Number int }

// Wave is the state timeline of one wave, in cycles of its shader engine.
type Wave struct {
	ID
	startCycle int64
	timeline   []stateSpan
}

// stateSpan is a state and its duration in cycles.
type stateSpan struct {
	state  State
	cycles int64
}

// iterateSpans yields each span of the timeline with its start cycle.
func (w *Wave) iterateSpans() iter.Seq2[int64, stateSpan] {
	return func(yield func(int64, stateSpan) bool) {
		start := w.startCycle
		for _, s := range w.timeline {
			if !yield(start, s) {
				return
			}
			start += s.cycles
		}
	}
}

// countWaves yields the number of waves that are in state, as a step function of the cycle.
func countWaves(waves []Wave, state State) iter.Seq[stepfn.Step] {
	var occupancy stepfn.Function
	for _, wave := range waves {
		for start, s := range wave.iterateSpans() {
			if s.state == state {
				occupancy.AddInterval(start, start+s.cycles)
			}
		}
	}
	return occupancy.DrainAll()
}

// EncodeStateFiles returns the contents of AMD's wstatesN.json files, keyed by file name.
// A state that never occurs has no file.
func (d *Dispatch) EncodeStateFiles() (map[string][]byte, error) {
	files := map[string][]byte{}
	for state := range stateCount {
		var file struct {
			Name  string  `json:"name"`
			State []int   `json:"state"`
			Time  []int64 `json:"time"`
		}
		file.Name = fmt.Sprintf("wstates%d.json", state)
		for step := range countWaves(d.Waves, state) {
			file.State, file.Time = append(file.State, step.Count), append(file.Time, step.Time)
		}
		if len(file.Time) == 0 {
			continue
		}
		var err error
		if files[file.Name], err = json.Marshal(file); err != nil {
			return nil, err
		}
	}
	return files, nil
}
