package export

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/textfmt"
)

// IdleSampleType is the part of the sample type "wall" during which the GPU was idle. [PrepareFlameGraph] adds it.
const IdleSampleType = "wall_gpu_idle"

// FlameGraphOptions are the options of [PrepareFlameGraph]. The zero value is the default.
type FlameGraphOptions struct {
	SampleType     string // empty for the first kind of time that the profile has
	KeepsAllFrames bool
}

// PrepareFlameGraph modifies p for display: it adds [IdleSampleType], removes the native frames of the Python interpreter,
// merges the frames that have no symbol, and sets the default sample type.
func PrepareFlameGraph(p *profile.Profile, options FlameGraphOptions) error {
	addIdleSampleType(p)
	if !options.KeepsAllFrames {
		removeInterpreterFrames(p)
		mergeUnnamedFrames(p)
	}
	if options.SampleType == "" {
		for _, name := range []string{"wall", "blocked", "cpu", "gpu"} {
			if HasValues(p, name) {
				p.DefaultSampleType = name
				break
			}
		}
		return nil
	}
	if findSampleType(p, options.SampleType) < 0 {
		var names []string
		for _, sampleType := range p.SampleType {
			names = append(names, sampleType.Type)
		}
		return fmt.Errorf("the profile has no sample type %q; it has %.300s", options.SampleType, textfmt.EscapeNonPrintable(strings.Join(names, ", ")))
	}
	p.DefaultSampleType = options.SampleType
	return nil
}

// findSampleType returns the index of the sample type of p that has name, or -1.
func findSampleType(p *profile.Profile, name string) int {
	return slices.IndexFunc(p.SampleType, func(sampleType *profile.ValueType) bool { return sampleType.Type == name })
}

// HasValues reports whether p has a sample whose value of sampleType is not zero.
func HasValues(p *profile.Profile, sampleType string) bool {
	valueIndex := findSampleType(p, sampleType)
	return valueIndex >= 0 && slices.ContainsFunc(p.Sample, func(sample *profile.Sample) bool { return sample.Value[valueIndex] != 0 })
}

// RemoveSampleType removes sampleType and its values from p, if it has them.
func RemoveSampleType(p *profile.Profile, sampleType string) {
	if valueIndex := findSampleType(p, sampleType); valueIndex >= 0 {
		p.SampleType = slices.Delete(p.SampleType, valueIndex, valueIndex+1)
		for _, sample := range p.Sample {
			sample.Value = slices.Delete(sample.Value, valueIndex, valueIndex+1)
		}
	}
}

// addIdleSampleType appends IdleSampleType to p, which puts it in the menu of pprof's pages.
func addIdleSampleType(p *profile.Profile) {
	wallIndex := findSampleType(p, "wall")
	if wallIndex < 0 || findSampleType(p, IdleSampleType) >= 0 {
		return
	}
	p.SampleType = append(p.SampleType, &profile.ValueType{Type: IdleSampleType, Unit: p.SampleType[wallIndex].Unit})
	for _, sample := range p.Sample {
		var idleTime int64
		if sample.HasLabel("gpu_state", string(event.GPUIdle)) {
			idleTime = sample.Value[wallIndex]
		}
		sample.Value = append(sample.Value, idleTime)
	}
}

// WriteFoldedStacks writes the default sample type of p to w in the format of flamegraph.pl: one line for each stack, with its
// frames from the process's name to the leaf, and its value.
func WriteFoldedStacks(w io.Writer, p *profile.Profile) error {
	valueIndex, err := p.SampleIndexByName("")
	if err != nil {
		return err
	}
	valuesByStack := map[string]int64{}
	for _, sample := range p.Sample {
		if sample.Value[valueIndex] == 0 {
			continue
		}
		frames := slices.Clone(sample.Label["process"])
		for _, location := range slices.Backward(sample.Location) {
			for _, line := range slices.Backward(location.Line) {
				frames = append(frames, formatFrame(event.Frame{Function: line.Function.Name, File: line.Function.Filename, Line: int(line.Line)}))
			}
		}
		for i, frame := range frames {
			frames[i] = cmp.Or(strings.ReplaceAll(frame, ";", ","), "?") // the format cannot escape its separator
		}
		valuesByStack[strings.Join(frames, ";")] += sample.Value[valueIndex]
	}
	buffered := bufio.NewWriter(w)
	for _, stack := range slices.Sorted(maps.Keys(valuesByStack)) {
		fmt.Fprintln(buffered, stack, valuesByStack[stack])
	}
	return buffered.Flush()
}
