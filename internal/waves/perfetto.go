package waves

import (
	"fmt"
	"io"

	"github.com/roctap/roctap/internal/export/perfetto"
)

// WritePerfetto writes a trace to w, with a counter of waves for each shader engine and state, and a track of states for
// each slot. Unless every engine has a real-time clock, one nanosecond represents one cycle, as the track names state.
func (d *Dispatch) WritePerfetto(w io.Writer) error {
	wavesByEngine := d.groupByEngine()
	converters, err := d.readClocks(wavesByEngine)
	if err != nil {
		return err
	}
	trace := perfetto.New(w)
	for i, waves := range wavesByEngine {
		name, toNanoseconds := fmt.Sprintf("SE %d", waves[0].Engine), cycleConverter(func(cycle int64) int64 { return cycle })
		if converters == nil {
			name += " (1 ns is 1 cycle)"
		} else {
			toNanoseconds = converters[i]
		}
		engineTrack := trace.AddTrack(0, name)
		for state := Idle; state < stateCount; state++ {
			counterTrack := trace.AddCounterTrack(engineTrack, fmt.Sprintf("%s waves %s", name, state))
			for step := range countWaves(waves, state) {
				trace.AddCounterValue(counterTrack, toNanoseconds(step.Time), float64(step.Count))
			}
		}
		for _, wave := range waves {
			slotTrack := trace.AddTrack(engineTrack, fmt.Sprintf("%s SIMD %d slot %d", name, wave.SIMD, wave.Slot))
			for start, s := range wave.iterateSpans() {
				if s.state != Empty {
					args := []perfetto.Arg{perfetto.Int("first_cycle", start), perfetto.Int("cycles", s.cycles)}
					trace.AddSlice(slotTrack, toNanoseconds(start), toNanoseconds(start+s.cycles), perfetto.Event{Name: s.state.String(), Args: args})
				}
			}
		}
	}
	return trace.Flush()
}

// groupByEngine splits d.Waves into one slice for each shader engine.
func (d *Dispatch) groupByEngine() (groups [][]Wave) {
	for i, wave := range d.Waves {
		if i == 0 || wave.Engine != d.Waves[i-1].Engine {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], wave)
	}
	return groups
}
