package text

import (
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/internal/textfmt"
)

func TestOutputIsEscapedAndFitsPageWidth(t *testing.T) {
	for seed := range uint64(20) {
		live := report.NewLive()
		testbed.RequireNoError(t, eventtest.GenerateStream(seed, 30, live))
		r := live.Result()
		for line := range strings.SplitSeq(RenderReport(r, 0)+RenderSummary(r)+RenderFrame(live.Frame(time.Second), 0, 0), "\n") {
			if measureWidth(line) > defaultWidth || line != textfmt.EscapeNonPrintable(line) {
				t.Errorf("seed %d: the output has the line %q, expected at most 80 printable characters", seed, line)
			}
		}
	}
}

func TestEveryLossKindHasDescription(t *testing.T) {
	expected := map[event.LossKind]string{
		event.LostCopies:      "Lost: 1,200 copies (1 KiB) between 1.23 s and 2.35 s, which no total includes.",
		event.LostCalls:       "Lost: 1,200 other calls between 1.23 s and 2.35 s.",
		event.LostSamples:     "Lost: 1,200 CPU samples between 1.23 s and 2.35 s.",
		event.LostReadings:    "Lost: 1,200 readings between 1.23 s and 2.35 s.",
		event.CutStacks:       "Truncated: 1,200 stacks; their calls and samples still count.",
		event.MissedEnds:      "Lost: the end of 1,200 copy calls (1 KiB) between 1.23 s and 2.35 s, which no total includes.",
		event.OpaqueLaunches:  "Not traced: any copies that bypass HSA in 1,200 graph launches.",
		event.LostDispatches:  "Lost: 1,200 kernel dispatches between 1.23 s and 2.35 s.",
		event.LostWallSamples: "Lost: 1,200 wall-clock samples between 1.23 s and 2.35 s.",
		event.LostAllocations: "Lost: 1,200 allocations and frees between 1.23 s and 2.35 s.",
		event.LostCollectives: "Lost: 1,200 RCCL calls between 1.23 s and 2.35 s.",
		event.LostRanges:      "Lost: 1,200 ROCTx calls between 1.23 s and 2.35 s.",
		event.LostLaunches:    "Lost: 1,200 kernel launches between 1.23 s and 2.35 s.",
	}
	for _, kind := range event.LossKinds() {
		label, description := describeLoss(report.Loss{Kind: kind, Count: 1200, Bytes: 1024, From: 1239 * time.Millisecond, To: 2341 * time.Millisecond})
		if actual := label + ": " + description; actual != expected[kind] {
			t.Errorf("loss kind %q is described as %q, expected %q", kind, actual, expected[kind])
		}
	}
}

func TestUncountedCopyCallsAreNotReportedAsNoCopies(t *testing.T) {
	r := &report.Result{
		TracedProcesses: 1, UncountedCopyCalls: 100,
		OtherCalls: []report.CallTotals{{Kind: report.KindCopyWithNoEnd, Calls: 100}},
	}
	for _, actual := range []string{RenderReport(r, 0), RenderSummary(r)} {
		if strings.Contains(actual, "No copies") || !strings.Contains(actual, "none of the 100 copy calls") {
			t.Errorf("the output is as follows, expected it to explain the 100 uncounted calls:\n%s", actual)
		}
	}
}

func TestShortenNameKeepsFunctionName(t *testing.T) {
	const maxWidth = 30
	for name, expected := range map[string]string{
		"set_tensor (libggml-base.so)":                       "set_tensor (libggml-base.so)",
		"ggml_backend_tensor_set (libggml-base.so.0.9.4)":    "ggml_backend_tensor_set",
		"llama::decode(llama_batch const&) (libllama.so)":    "llama::decode",
		"llama::decode(llama_batch const&) (context.cpp:12)": "llama::decode (context.cpp:12)",
		"ggml_backend_sched_graph_compute (backend.cpp:12)":  "ggml_backend_s…backend.cpp:12)",
	} {
		if actual := shortenName(name, maxWidth); actual != expected {
			t.Errorf("shortenName(%q, %d) = %q, expected %q", name, maxWidth, actual, expected)
		}
	}
}

func TestWideReportShowsWholeNames(t *testing.T) {
	name := strings.Repeat("long_name_", 10)
	result := &report.Result{Kernels: []report.Kernel{{Name: name, Dispatches: 1}}}
	for width, expected := range map[int]bool{40: false, 80: false, 160: true} {
		if actual := strings.Contains(RenderWideReport(result, 0, width), name); actual != expected {
			t.Errorf("RenderWideReport at width %d contains the whole name: %t, expected %t", width, actual, expected)
		}
	}
}
