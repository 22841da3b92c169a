package waves

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/roctap/roctap/internal/textfmt"
)

// bucketCount is the number of equal time buckets in a summary. With one character each, the table fills 80 columns.
const bucketCount = 40

// Summary is the distribution of the waves' cycles over the states.
type Summary struct {
	WaveCount    int            `json:"waves"`
	MissingFiles []string       `json:"missing_files,omitempty"`
	Engines      []int          `json:"shader_engines"`
	SIMDs        []int          `json:"simds"`
	FirstCycle   int64          `json:"first_cycle"`
	LastCycle    int64          `json:"last_cycle"`
	States       []StateSummary `json:"states"`
}

// StateSummary is the time that the waves spent in one state.
type StateSummary struct {
	State  string `json:"state"`
	Cycles int64  `json:"cycles"` // summed over the waves
	// Share is Cycles as a fraction of the cycles in all states except Empty.
	Share     float64 `json:"share"`
	MeanWaves float64 `json:"mean_waves"`
	PeakWaves int     `json:"peak_waves"`
	// MeanWavesByBucket is the mean number of waves in each time bucket of the dispatch.
	MeanWavesByBucket [bucketCount]float64 `json:"mean_waves_over_time"`
}

// Summarize computes the time that the waves of d spent in each state.
func (d *Dispatch) Summarize() *Summary {
	s := &Summary{WaveCount: len(d.Waves), MissingFiles: d.MissingFiles, FirstCycle: math.MaxInt64}
	var ids []ID
	var occupiedCycles float64
	for _, wave := range d.Waves {
		ids, s.FirstCycle, s.LastCycle = append(ids, wave.ID), min(s.FirstCycle, wave.startCycle), max(s.LastCycle, wave.startCycle)
		for start, span := range wave.iterateSpans() {
			if s.LastCycle = max(s.LastCycle, start+span.cycles); span.state != Empty {
				occupiedCycles += float64(span.cycles)
			}
		}
	}
	s.Engines, s.SIMDs = listEnginesAndSIMDs(ids)

	totalCycles := float64(max(s.LastCycle-s.FirstCycle, 1))
	toBucket := func(cycle int64) float64 { return float64(cycle-s.FirstCycle) / totalCycles * bucketCount }
	for state := Idle; state < stateCount; state++ {
		stateSummary := StateSummary{State: state.String()}
		stepStart, waveCount := s.FirstCycle, 0
		for step := range countWaves(d.Waves, state) {
			stateSummary.Cycles += int64(waveCount) * (step.Time - stepStart)
			for bucketPosition, endPosition := toBucket(stepStart), toBucket(step.Time); bucketPosition < endPosition; bucketPosition = math.Floor(bucketPosition + 1) {
				stateSummary.MeanWavesByBucket[int(bucketPosition)] += float64(waveCount) * (min(endPosition, math.Floor(bucketPosition+1)) - bucketPosition)
			}
			stepStart, waveCount, stateSummary.PeakWaves = step.Time, step.Count, max(stateSummary.PeakWaves, step.Count)
		}
		stateSummary.Share, stateSummary.MeanWaves = float64(stateSummary.Cycles)/max(occupiedCycles, 1), float64(stateSummary.Cycles)/totalCycles
		s.States = append(s.States, stateSummary)
	}
	return s
}

// Print writes the summary to w as a table, with a bar chart of each state over time.
func (s *Summary) Print(w io.Writer) error {
	var output strings.Builder
	fmt.Fprintf(&output, "Waves: %d, on shader engine %s, SIMD %s\nCycles: %d, from %d to %d\n",
		s.WaveCount, textfmt.FormatRangeList(s.Engines), textfmt.FormatRangeList(s.SIMDs), s.LastCycle-s.FirstCycle, s.FirstCycle, s.LastCycle)
	if len(s.MissingFiles) > 0 {
		fmt.Fprintf(&output, "Missing and not counted: %d more in filenames.json, such as %s\n", len(s.MissingFiles), s.MissingFiles[0])
	}
	maxWaves := 1
	for _, state := range s.States {
		maxWaves = max(maxWaves, state.PeakWaves)
	}
	fmt.Fprintf(&output, "\n%-9s %10s %6s %5s %4s  OVER TIME, 0 TO %d WAVES\n", "STATE", "CYCLES", "SHARE", "MEAN", "PEAK", maxWaves)
	bars := []rune(" ▁▂▃▄▅▆▇█")
	for _, state := range s.States {
		var chart []rune
		for _, mean := range state.MeanWavesByBucket {
			const roundingError = 1e-9
			chart = append(chart, bars[min(int(math.Ceil(mean/float64(maxWaves)*8-roundingError)), 8)])
		}
		row := fmt.Sprintf("%-9s %10d %5.1f%% %5.2f %4d  %s",
			state.State, state.Cycles, 100*state.Share, state.MeanWaves, state.PeakWaves, string(chart))
		fmt.Fprintln(&output, strings.TrimRight(row, " "))
	}
	_, err := io.WriteString(w, output.String())
	return err
}
