package waves

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/internal/export/perfetto/perfettotest"
	"github.com/roctap/roctap/internal/testbed"
)

// syntheticDispatch has two waves on engine 0, which runs at 2 GHz, and one on engine 2, which runs at 1 GHz.
const syntheticDispatch = "testdata/ui_output_agent_1_dispatch_1"

func mustReadDispatch(t testing.TB, dir string, selection Selection) *Dispatch {
	t.Helper()
	d, err := ReadDispatch(dir, selection)
	testbed.RequireNoError(t, err)
	return d
}

func writeDirectory(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		testbed.RequireNoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func TestStateFilesMatchRocprofOutput(t *testing.T) {
	dirs, err := filepath.Glob(testbed.RequireSharedPath(t, "data/thread-traces") + "/ui_output_*")
	if err != nil || len(dirs) == 0 {
		t.Fatalf("found no ui_output_* directory in data/thread-traces: %v", err)
	}
	for _, dir := range dirs {
		files, err := mustReadDispatch(t, dir, Selection{}).EncodeStateFiles()
		testbed.RequireNoError(t, err)
		got, expected := map[string]any{}, map[string]any{}
		for name, content := range files {
			var value any
			testbed.RequireNoError(t, json.Unmarshal(content, &value))
			got[name] = value
		}
		paths, _ := filepath.Glob(dir + "/wstates*.json")
		for _, path := range paths {
			var value any
			testbed.RequireNoError(t, readJSON(path, &value))
			expected[filepath.Base(path)] = value
		}
		if diff := cmp.Diff(expected, got); diff != "" {
			t.Errorf("the state files of %s differ (-expected +got):\n%.2000s", dir, diff)
		}
	}
}

func TestSelectionFiltersEnginesAndSIMDs(t *testing.T) {
	for _, test := range []struct {
		selection Selection
		fileCount int
		executing string
	}{
		{Selection{}, 4, `"state":[1,1,0,1,1,0,1,0],"time":[120,160,180,200,260,300,400,460]`},
		{Selection{Engines: []int{2}}, 2, `"state":[1,0],"time":[400,460]`},
		{Selection{Engines: []int{0, 1}, SIMDs: []int{0}}, 3, `"state":[1,0,1,0],"time":[120,160,260,300]`},
	} {
		files, err := mustReadDispatch(t, syntheticDispatch, test.selection).EncodeStateFiles()
		testbed.RequireNoError(t, err)
		if got := string(files["wstates2.json"]); got != `{"name":"wstates2.json",`+test.executing+"}" || len(files) != test.fileCount {
			t.Errorf("%v: EncodeStateFiles returned %v with %s, expected %d files with %s", test.selection, slices.Sorted(maps.Keys(files)), got, test.fileCount, test.executing)
		}
	}
	_, err := ReadDispatch(syntheticDispatch, Selection{Engines: []int{1}})
	if err == nil || !strings.HasSuffix(err.Error(), "has shader engines 0,2 and SIMDs 0-1") {
		t.Errorf("ReadDispatch returned %v, expected an error that lists the shader engines and SIMDs", err)
	}
}

func TestSummaryPrintsStateTable(t *testing.T) {
	var got strings.Builder
	testbed.RequireNoError(t, mustReadDispatch(t, syntheticDispatch, Selection{}).Summarize().Print(&got))
	const expected = `Waves: 3, on shader engine 0,2, SIMD 0-1
Cycles: 400, from 100 to 500

STATE         CYCLES  SHARE  MEAN PEAK  OVER TIME, 0 TO 2 WAVES
idle              70  15.6%  0.17    2  ▄█▄▄▄▄
executing        220  48.9%  0.55    1    ▄▄▄▄▄▄  ▄▄▄▄▄▄▄▄▄▄          ▄▄▄▄▄▄
waiting          140  31.1%  0.35    1        ▄▄▄▄▄▄▄▄▄▄                    ▄▄▄▄
stalled           20   4.4%  0.05    1          ▄▄
`
	if diff := cmp.Diff(expected, got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestPerfettoConvertsCyclesToNanoseconds(t *testing.T) {
	queryTrace := func(dir string) [][]string {
		var trace bytes.Buffer
		testbed.RequireNoError(t, mustReadDispatch(t, dir, Selection{SIMDs: []int{1}}).WritePerfetto(&trace))
		return perfettotest.Query(t, trace.Bytes(),
			`SELECT printf('%s: %s %d+%d', k.name, s.name, ts, dur) FROM slice s JOIN track k ON k.id = track_id ORDER BY k.name, ts`,
			`SELECT printf('%s: %g at %d', name, value, ts) FROM counter JOIN track k ON k.id = track_id WHERE name LIKE '%stalled' ORDER BY ts`)
	}
	expected := [][]string{{
		"SE 0 SIMD 1 slot 0: idle 10055+25", "SE 0 SIMD 1 slot 0: executing 10080+10",
		"SE 0 SIMD 1 slot 0: stalled 10090+10", "SE 0 SIMD 1 slot 0: executing 10100+30",
		"SE 2 SIMD 1 slot 0: executing 10100+60", "SE 2 SIMD 1 slot 0: waiting 10160+40",
	}, {"SE 0 waves stalled: 1 at 10090", "SE 0 waves stalled: 0 at 10100"}}
	if diff := cmp.Diff(expected, queryTrace(syntheticDispatch)); diff != "" {
		t.Error(diff)
	}
	dirWithoutClock := writeDirectory(t, map[string]string{"se0_sm1_sl0_wv0.json": `{"wave":{"begin":7,"timeline":[[0,1],[2,3]]}}`})
	if diff := cmp.Diff([][]string{{"SE 0 (1 ns is 1 cycle) SIMD 1 slot 0: executing 8+3"}, {}}, queryTrace(dirWithoutClock)); diff != "" {
		t.Error(diff)
	}
}

func TestReadDispatchRejectsInvalidDirectories(t *testing.T) {
	const waveFileName = "se0_sm0_sl0_wv0.json"
	for expected, files := range map[string]map[string]string{
		"has no wave files":                       {"code.json": "{}", waveFileName + ".bak": "{}"},
		"the directory of one dispatch":           {"ui_output_agent_1_dispatch_1": ""},
		waveFileName + " is corrupt or truncated": {waveFileName: `{"wave":{"begin":1,"timel`},
		"wave.begin is not a cycle":               {waveFileName: `{"wave":{"timeline":[]}}`},
		"wave.timeline is missing":                {waveFileName: `{"wave":{"begin":1}}`},
		"wave.timeline[0] is not a state":         {waveFileName: `{"wave":{"begin":1,"timeline":[[5,1]]}}`},
		"wave.timeline[1] is not a state":         {waveFileName: `{"wave":{"begin":1,"timeline":[[1,1],[2,-1]]}}`},
		"wave.timeline[2] is not a state":         {waveFileName: `{"wave":{"begin":1,"timeline":[[1,1],[1,1],[2,9223372036854775807]]}}`},
		"filenames.json is corrupt or truncated":  {waveFileName: `{"wave":{"begin":1,"timeline":[]}}`, "filenames.json": "{"},
	} {
		if _, err := ReadDispatch(writeDirectory(t, files), Selection{}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("ReadDispatch returned %v, expected an error that contains %q", err, expected)
		}
	}
}

func TestSummaryReportsMissingFiles(t *testing.T) {
	var got strings.Builder
	testbed.RequireNoError(t, mustReadDispatch(t, writeDirectory(t, map[string]string{
		"se0_sm0_sl0_wv0.json": "\uFEFF" + `{"wave":{"begin":1,"timeline":[[2,4]]}}` + "\r\n",
		"filenames.json":       `{"wave_filenames":{"0":{"0":{"0":{"0":[],"1":[]}}}}}`,
	}), Selection{}).Summarize().Print(&got))
	if !strings.Contains(got.String(), "not counted: 1 more in filenames.json, such as se0_sm0_sl0_wv1.json") {
		t.Errorf("the summary is as follows, expected it to name the missing file:\n%s", got.String())
	}
}

func FuzzWave(f *testing.F) {
	f.Add([]byte(`{"wave":{"begin":100,"timeline":[[1,20],[2,0],[0,3],[4,9007199254740000]]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		d := Dispatch{Waves: make([]Wave, 1)}
		if json.Unmarshal(data, &d.Waves[0]) != nil {
			return
		}
		summary := d.Summarize()
		testbed.RequireNoError(t, summary.Print(io.Discard))
		for _, state := range summary.States {
			if state.PeakWaves > 1 || state.Cycles < 0 || state.Cycles > summary.LastCycle-summary.FirstCycle {
				t.Errorf("Summarize returned %+v for one wave, expected a peak of at most 1 and a cycle count within the dispatch", state)
			}
		}
	})
}

// BenchmarkDispatch measures the time per interval, which should be nearly independent of the number of waves.
func BenchmarkDispatch(b *testing.B) {
	const intervalCount = 2000
	for _, waveCount := range []int{32, 320} {
		b.Run(fmt.Sprint(waveCount, " waves"), func(b *testing.B) {
			files := map[string]string{}
			for i := range waveCount {
				files[ID{Slot: i}.fileName()] = fmt.Sprintf(`{"wave":{"begin":%d,"timeline":[%s[1,4]]}}`, 7*i, strings.Repeat("[2,8],[3,40],", intervalCount/2))
			}
			dir := writeDirectory(b, files)
			for b.Loop() {
				d := mustReadDispatch(b, dir, Selection{})
				_, err := d.EncodeStateFiles()
				testbed.RequireNoError(b, err)
				testbed.RequireNoError(b, d.Summarize().Print(io.Discard))
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*waveCount*intervalCount), "ns/interval")
		})
	}
}
