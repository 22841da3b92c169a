package export

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/filter"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/textfmt"
	"github.com/roctap/roctap/rocpd"
)

// renderInChromium loads page in headless Chromium, and returns the DOM after its scripts have run.
func renderInChromium(t *testing.T, page []byte) []byte {
	t.Helper()
	testbed.SkipInShortMode(t, "a browser")
	if _, err := exec.LookPath("chromium"); err != nil {
		testbed.SkipMissingDependency(t, "install chromium")
	}
	// Chromium's child processes may still write after it has exited, which would fail the removal of a t.TempDir.
	dir, err := os.MkdirTemp("", "roctap-chromium") //nolint:usetesting // see above
	testbed.RequireNoError(t, err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "page.html")
	testbed.RequireNoError(t, os.WriteFile(path, page, 0o600))
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir=" + dir,
		"--window-size=1200,900", "--enable-logging=stderr", "--virtual-time-budget=5000", "--dump-dom", "file://" + path,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium requires this flag for root
	}
	var stderr bytes.Buffer
	chromium := exec.CommandContext(t.Context(), "chromium", args...)
	chromium.Stderr = &stderr
	document, err := chromium.Output()
	// Uncaught errors and attempts to load a resource are logged to the console.
	if err != nil || bytes.Contains(stderr.Bytes(), []byte(":CONSOLE")) {
		t.Fatalf("chromium: %v\n%s", err, stderr.Bytes())
	}
	return document
}

func TestPageInChromium(t *testing.T) {
	driver, err := os.ReadFile("testdata/drive.js")
	testbed.RequireNoError(t, err)
	page := exportToBytes(t, NewHTML, recordTwoNodes(t)...)
	document := renderInChromium(t, slices.Concat(page, []byte("<script>"), driver, []byte("</script>")))
	submatches := regexp.MustCompile(`<pre id="observed">(.*)</pre>`).FindSubmatch(document)
	if submatches == nil {
		t.Fatalf("the document is %.200s, expected the element that drive.js writes", document)
	}
	var actual map[string][]string
	testbed.RequireNoError(t, json.Unmarshal([]byte(html.UnescapeString(string(submatches[1]))), &actual))
	expected := map[string][]string{
		"title":  {"roctap " + textfmt.EscapeNonPrintable(injectionName) + ", train"},
		"images": {},
		"totals": {"HtoD≥210 MiB ≥4 copies", "DtoH≥16 B ≥2 copies", "Lost4 copies"},
		"charts": {"Throughput", "Copies in flight", "Copy calls", "Threads blocked", "GPU power"},
		"notes": {
			"Transfers by their timing: measured 2 (57 MiB); upper bound 2 (153 MiB); unknown, and so not drawn, 2 (16 B).",
			"The same transfers. An upper bound counts for all of its interval.", "", "", "",
		},
		// At 39.5 ms, both transfers of the early node are in progress, at 1 and 2 GB/s, as is the first of the late node.
		"legend": {"HtoD4 GB/s", "HtoD3", "DtoH0 /s", "HtoD0 /s", "in copy calls0", "late GPU 1100 W", "early GPU 1100 W"},
		"zoomed": {"0.04 to 0.06"},
		"reset":  {"0.00 to 0.13"},
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("the page's texts (-expected +actual):\n%s", diff)
	}
}

func TestPageOfRangeUsesRecordingTimes(t *testing.T) {
	var rangeFilter filter.Filter
	var page bytes.Buffer
	files := openFiles(t, recordTwoNodes(t)[0])
	e := NewHTML(&page, files)
	testbed.RequireNoError(t, errors.Join(rangeFilter.From.Set("50ms"), rocpd.Replay(files[0].Path, rangeFilter.WrapConsumer(files[0], e.StartStream(files[0]))), e.Close()))
	const expected = `<span id="range">0.05 s to 0.1`
	if actual := regexp.MustCompile(`<span id="range">[^<]*`).Find(renderInChromium(t, page.Bytes())); !bytes.HasPrefix(actual, []byte(expected)) {
		t.Errorf("the range of the charts is %q, expected the prefix %q", actual, expected)
	}
}

func TestPageLabelsOnlyDroppedEventsAsLost(t *testing.T) {
	r := newRecording("a", time.Hour, 0)
	page := exportToBytes(t, NewHTML, writeRecording(t, func(w event.Consumer) error {
		return w.Consume(&event.Batch{Recording: r, Losses: []event.Loss{{Time: r.Start, Kind: event.OpaqueLaunches, Count: 7}}})
	}))
	if bytes.Contains(page, []byte("<dt>Lost")) || !bytes.Contains(page, []byte("in 7 graph launches")) {
		t.Error("the page labels the 7 graph launches as lost or omits them, expected a note")
	}
}

func TestPageShowsEveryLossKind(t *testing.T) {
	for _, kind := range event.LossKinds() {
		r := newRecording("a", time.Hour, 0)
		var page bytes.Buffer
		files := timebase.Files{{Recording: *r}}
		e := NewHTML(&page, files)
		batch := &event.Batch{Recording: r, Losses: []event.Loss{{Time: r.Start, Kind: kind, Count: 777}}}
		testbed.RequireNoError(t, errors.Join(e.StartStream(files[0]).Consume(batch), e.Close()))
		if markup, _, _ := bytes.Cut(page.Bytes(), []byte("<footer>")); !regexp.MustCompile(`\b777\b`).Match(markup) {
			t.Errorf("the page lacks the count of the loss %q, expected 777", kind)
		}
	}
}

// The page is largest when every chart has maxLines lines, and every step has a value with many digits.
func TestPageSizeIsUnder6MB(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	r := newRecording("a", time.Hour, 0)
	b := newFirstBatch(r, "train")
	r.Agents = r.Agents[:1]
	for i := range maxLines {
		gpu := agents.ID(i + 1)
		r.Agents = append(r.Agents, agents.Agent{Type: agents.GPU, ID: gpu, GPUIndex: i})
		for _, g := range newTimeline(0).gauges {
			b.Counters = append(b.Counters, event.Counter{ID: event.CounterID(len(b.Counters) + 1), Name: g.counter, Source: g.source, Agent: gpu})
		}
	}
	const step = 1024 * time.Microsecond
	memoryKinds := []event.Memory{event.Pinned, event.Device, event.MemoryUnknown}
	for i := range time.Duration(maxSteps - 1) {
		now := r.Start.Add(i * step)
		for _, c := range b.Counters {
			b.Readings = append(b.Readings, event.Reading{Counter: c.ID, Time: now, Value: 100 + 900*random.Float64()})
		}
		for _, gpu := range r.Agents[1:] {
			activity := event.GPUActivity{Process: 1, GPU: event.Known(gpu.ID), Start: now, End: now.Add(step)}
			for _, state := range event.GPUStates() {
				activity.Times.Add(state, step/5)
			}
			b.GPUActivities = append(b.GPUActivities, activity)
			end := now + 1 + event.Time(random.IntN(1e4))
			b.Ranges = append(b.Ranges, event.Range{Thread: 1, Text: fmt.Sprint(gpu.ID), Start: now, End: end})
		}
		for _, state := range event.ThreadStates() {
			b.WallSamples = append(b.WallSamples, event.WallSample{Thread: 1, Start: now, End: now + 1, State: state, IsPrimary: true})
		}
		for variantIndex := range 6 {
			end := now + 1 + event.Time(random.IntN(1e4))
			c := newUpload(event.CallID(len(b.Calls)+1), now, end, random.Uint64N(1e9), event.Transfer{Start: now, End: end, Timing: event.Measured})
			c.Src, c.Dst = event.End{Memory: memoryKinds[variantIndex%2]}, event.End{Memory: memoryKinds[variantIndex/2]}
			c.Role = []event.Role{event.RoleCopy, event.RoleWait, event.RoleFill}[variantIndex%3]
			b.Calls = append(b.Calls, c)
		}
	}
	var page bytes.Buffer
	files := timebase.Files{{Recording: *r}}
	e := NewHTML(&page, files)
	testbed.RequireNoError(t, e.StartStream(files[0]).Consume(b))
	testbed.RequireNoError(t, e.Close())
	if page.Len() < 5e6 || page.Len() > 6e6 {
		t.Errorf("the page has %d bytes, expected 5 to 6 MB", page.Len())
	}
}
