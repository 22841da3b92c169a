package waves

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/big"
	"path/filepath"
	"slices"
	"strings"
)

// cycleConverter converts a cycle count of one shader engine to nanoseconds.
type cycleConverter func(cycle int64) int64

// clockSample pairs a shader engine's cycle count (index 0) with the simultaneous tick count (index 1) of the
// real-time clock that all engines share.
type clockSample [2]jsonCount

// jsonCount is a non-negative integer that may be encoded as a JSON string or with a decimal point.
// Decoding it as a float64 would lose its low digits.
type jsonCount int64

func (c *jsonCount) UnmarshalJSON(data []byte) error {
	number, _, err := big.ParseFloat(strings.Trim(string(data), `" `), 10, 64, big.ToNearestEven)
	if err != nil || number.IsInf() || number.Sign() < 0 || number.MantExp(nil) > 63 {
		return fmt.Errorf("%.40s is not a non-negative 63-bit number", data)
	}
	integer, _ := number.Int64()
	*c = jsonCount(integer)
	return nil
}

// readClocks returns a converter for each group of wavesByEngine, from realtime.json.
// It returns nil unless the file has a frequency and usable samples for every engine.
func (d *Dispatch) readClocks(wavesByEngine [][]Wave) ([]cycleConverter, error) {
	path := filepath.Join(d.directory, "realtime.json")
	var valuesByKey map[string]json.RawMessage
	if err := readJSON(path, &valuesByKey); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	decodeKey := func(key string, value any) error {
		if valuesByKey[key] == nil {
			return nil
		}
		if err := json.Unmarshal(valuesByKey[key], value); err != nil {
			return fmt.Errorf("decode %s: invalid value of %s: %w", path, key, err)
		}
		return nil
	}
	var metadata struct{ Frequency jsonCount }
	if err := decodeKey("metadata", &metadata); err != nil || metadata.Frequency == 0 {
		return nil, err
	}
	var converters []cycleConverter
	for _, waves := range wavesByEngine {
		var samples []clockSample
		if err := decodeKey(fmt.Sprintf("SE%d", waves[0].Engine), &samples); err != nil || !canInterpolate(samples) {
			return nil, err
		}
		converters = append(converters, newInterpolator(samples, 1e9/float64(metadata.Frequency)))
	}
	return converters, nil
}

// canInterpolate reports whether there are at least two samples, with increasing cycles and non-decreasing ticks.
func canInterpolate(samples []clockSample) bool {
	for i := 1; i < len(samples); i++ {
		if samples[i][0] <= samples[i-1][0] || samples[i][1] < samples[i-1][1] {
			return false
		}
	}
	return len(samples) >= 2
}

// newInterpolator returns a converter that assumes a constant shader frequency between consecutive samples.
// tickNanoseconds is the period of the real-time clock.
func newInterpolator(samples []clockSample, tickNanoseconds float64) cycleConverter {
	return func(cycle int64) int64 {
		i, _ := slices.BinarySearchFunc(samples, jsonCount(cycle), func(r clockSample, cycle jsonCount) int { return cmp.Compare(r[0], cycle) })
		i = min(max(i, 1), len(samples)-1)
		a, b := samples[i-1], samples[i]
		// Ticks are relative to the first sample, because a float64 cannot hold the fraction of an absolute count.
		ticks := float64(a[1]-samples[0][1]) + float64(jsonCount(cycle)-a[0])*float64(b[1]-a[1])/float64(b[0]-a[0])
		return int64(float64(samples[0][1])*tickNanoseconds) + int64(math.Round(ticks*tickNanoseconds))
	}
}
