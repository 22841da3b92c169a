package waves

import (
	"bufio"
	"cmp"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/roctap/roctap/internal/textfmt"
)

const (
	waveFileFormat = "se%d_sm%d_sl%d_wv%d.json"
	// maxCycle is the limit of the integers that a float64, and thus any JSON parser, represents exactly.
	// It corresponds to weeks of execution.
	maxCycle = 1 << 53
)

// Dispatch is the traced waves of one kernel dispatch.
type Dispatch struct {
	Waves []Wave // sorted by ID
	// MissingFiles names the wave files that filenames.json lists but the directory does not contain.
	MissingFiles []string
	directory    string
}

// Selection lists the shader engines and SIMDs to read. An empty list selects all.
type Selection struct{ Engines, SIMDs []int }

func (s Selection) includesWave(id ID) bool {
	return (len(s.Engines) == 0 || slices.Contains(s.Engines, id.Engine)) && (len(s.SIMDs) == 0 || slices.Contains(s.SIMDs, id.SIMD))
}

// ReadDispatch reads the waves that selection includes from dir, a ui_output_* directory.
func ReadDispatch(dir string, selection Selection) (*Dispatch, error) {
	ids, err := listWaveIDs(dir)
	if err != nil {
		return nil, err
	}
	d := &Dispatch{directory: dir}
	for _, id := range ids {
		if selection.includesWave(id) {
			wave, err := readWave(dir, id)
			if err != nil {
				return nil, err
			}
			d.Waves = append(d.Waves, wave)
		}
	}
	if len(d.Waves) == 0 {
		engines, simds := listEnginesAndSIMDs(ids)
		return nil, fmt.Errorf("no wave is selected: %s has shader engines %s and SIMDs %s", dir, textfmt.FormatRangeList(engines), textfmt.FormatRangeList(simds))
	}
	d.MissingFiles, err = findMissingFiles(dir, selection)
	return d, err
}

func (id ID) fileName() string {
	return fmt.Sprintf(waveFileFormat, id.Engine, id.SIMD, id.Slot, id.Number)
}

// listEnginesAndSIMDs returns the distinct shader engines and SIMDs of ids, in ascending order.
func listEnginesAndSIMDs(ids []ID) (engines, simds []int) {
	for _, id := range ids {
		engines, simds = append(engines, id.Engine), append(simds, id.SIMD)
	}
	slices.Sort(engines)
	slices.Sort(simds)
	return slices.Compact(engines), slices.Compact(simds)
}

// listWaveIDs returns the sorted IDs of the wave files in dir.
func listWaveIDs(dir string) ([]ID, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var ids []ID
	suggestion := "specify a ui_output_* directory of rocprofv3 --att"
	for _, entry := range entries {
		var id ID
		if _, err := fmt.Sscanf(entry.Name(), waveFileFormat, &id.Engine, &id.SIMD, &id.Slot, &id.Number); err == nil && id.fileName() == entry.Name() {
			ids = append(ids, id)
		} else if strings.HasPrefix(entry.Name(), "ui_output_") {
			suggestion = "specify the directory of one dispatch, such as " + filepath.Join(dir, entry.Name())
		}
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("%s has no wave files, which are named like %s: %s", dir, ID{}.fileName(), suggestion)
	}
	slices.SortFunc(ids, func(a, b ID) int {
		return cmp.Or(cmp.Compare(a.Engine, b.Engine), cmp.Compare(a.SIMD, b.SIMD), cmp.Compare(a.Slot, b.Slot), cmp.Compare(a.Number, b.Number))
	})
	return ids, nil
}

// findMissingFiles returns the selected wave files that filenames.json lists, if it exists, but dir does not contain.
func findMissingFiles(dir string, selection Selection) ([]string, error) {
	var index struct {
		Waves map[int]map[int]map[int]map[int]json.RawMessage `json:"wave_filenames"`
	}
	if err := readJSON(filepath.Join(dir, "filenames.json"), &index); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var missingFiles []string
	for engine, simds := range index.Waves {
		for simd, slots := range simds {
			for slot, waves := range slots {
				for number := range waves {
					id := ID{engine, simd, slot, number}
					if _, err := os.Stat(filepath.Join(dir, id.fileName())); err != nil && selection.includesWave(id) {
						missingFiles = append(missingFiles, id.fileName())
					}
				}
			}
		}
	}
	slices.Sort(missingFiles)
	return missingFiles, nil
}

// readJSON decodes the regular file at path into value. It ignores a byte order mark.
func readJSON(path string, value any) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	const byteOrderMark = "\uFEFF"
	input := bufio.NewReader(file)
	if prefix, _ := input.Peek(len(byteOrderMark)); string(prefix) == byteOrderMark {
		_, _ = input.Discard(len(prefix))
	}
	// Streaming stops at the first invalid byte, however large the file is.
	if err := jsonv2.UnmarshalRead(input, value, json.DefaultOptionsV1()); err != nil {
		return fmt.Errorf("%s is corrupt or truncated: %w", path, err)
	}
	return nil
}

func readWave(dir string, id ID) (Wave, error) {
	wave := Wave{ID: id}
	err := readJSON(filepath.Join(dir, id.fileName()), &wave)
	return wave, err
}

// UnmarshalJSON decodes the contents of a wave file. It does not set the ID, which only the file name contains in full.
func (w *Wave) UnmarshalJSON(data []byte) error {
	var file struct {
		Wave struct {
			Begin    *int64    `json:"begin"`
			Timeline [][]int64 `json:"timeline"`
		} `json:"wave"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return err
	}
	startCycle := file.Wave.Begin
	if startCycle == nil || *startCycle < 0 || *startCycle > maxCycle {
		return fmt.Errorf("wave.begin is not a cycle from 0 to %d", maxCycle)
	}
	if file.Wave.Timeline == nil {
		return errors.New("wave.timeline is missing")
	}
	w.startCycle, w.timeline = *startCycle, make([]stateSpan, len(file.Wave.Timeline))
	endCycle := w.startCycle
	for i, pair := range file.Wave.Timeline {
		if len(pair) != 2 || pair[0] < 0 || pair[0] >= int64(stateCount) || pair[1] < 0 || pair[1] > maxCycle-endCycle {
			return fmt.Errorf("wave.timeline[%d] is not a state from 0 to %d and a cycle count", i, stateCount-1)
		}
		w.timeline[i], endCycle = stateSpan{State(pair[0]), pair[1]}, endCycle+pair[1]
	}
	return nil
}
