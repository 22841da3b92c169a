package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// findFinding returns the finding of kind in result, or the zero value.
func findFinding(result *report.Result, kind string) report.Finding {
	if index := slices.IndexFunc(result.Findings, func(f report.Finding) bool { return f.Kind == kind }); index >= 0 {
		return result.Findings[index]
	}
	return report.Finding{}
}

func TestReportExplainsWaitsThatNoCallShows(t *testing.T) {
	const phaseTime = 100 * time.Millisecond // long enough that a loaded machine's scheduling delays are a small part
	stuckSysroot := testbed.NewSysroot(t, testbed.Machine{GPUs: 2})
	stuckMetrics := testbed.InitialMetrics(0)
	stuckMetrics.BusyPercent = 100
	stuckSysroot.SetMetrics(t, 0, stuckMetrics)
	for name, c := range map[string]struct {
		loop            trainingLoop
		options         []testbed.Option
		expectedVerdict report.VerdictKind
		expectedSite    string // a prefix of its description
		expectedFinding string
	}{
		"a copy and its wait": {
			trainingLoop{copyStyle: "async", copyBytes: 64}, []testbed.Option{testbed.WithDelay(40 * time.Millisecond)},
			report.CopyBound, "in hipMemcpyAsync + hipStreamSynchronize at set_tensor", "",
		},
		"engine copies that end before their first poll": {
			trainingLoop{copyStyle: "async", copyBytes: 64}, []testbed.Option{testbed.WithDelay(time.Millisecond), testbed.WithEnv("GPU_FORCE_BLIT_COPY_SIZE=0")},
			report.CopyBound, "in hipMemcpyAsync + hipStreamSynchronize at set_tensor", "",
		},
		"alternating threads": {trainingLoop{waitStyle: "threads", kernelTime: phaseTime}, nil, report.WaitingForGPU, "in hipStreamSynchronize at run_model", ""},
		"polling":             {trainingLoop{waitStyle: "poll", kernelTime: phaseTime}, nil, report.WaitingForGPU, "off-CPU in usleep at run_model", ""},
		"an implicit wait":    {trainingLoop{waitStyle: "free", kernelTime: phaseTime}, nil, report.WaitingForGPU, "in hipFree at run_model", ""},
		"a slow loader, with a busy reading stuck at 100%": {
			trainingLoop{sleepTime: phaseTime, copyStyle: "async", copyBytes: 64}, []testbed.Option{testbed.WithSysroot(stuckSysroot)},
			report.HostBound, "off-CPU in usleep at load_batch", "",
		},
		"a leak": {
			trainingLoop{waitStyle: "leak", kernelTime: phaseTime / 3}, nil, report.WaitingForGPU, "in hipStreamSynchronize at run_model", "memory-leak",
		},
	} {
		t.Run(name, func(t *testing.T) {
			result := recordLoopReport(t, c.loop, c.options...)
			site := getFirstSite(result)
			if result.Verdict.Kind != c.expectedVerdict || !strings.HasPrefix(site.Describe(), c.expectedSite) || site.Share < 0.5 {
				t.Errorf("the verdict is %q with %.0f%% %s, expected %q with over half %s", result.Verdict.Kind, 100*site.Share, site.Describe(), c.expectedVerdict, c.expectedSite)
			}
			if c.loop.kernelTime > 0 && (len(result.Kernels) == 0 || result.Kernels[0].FormatShortName() != "attention_forward") {
				t.Errorf("the kernels are %+v, expected attention_forward first", result.Kernels)
			}
			if findFinding(result, c.expectedFinding).Kind != c.expectedFinding {
				t.Errorf("the findings are %+v, expected %s", result.Findings, c.expectedFinding)
			}
		})
	}
}

func TestReportFindsHangThatPrecedesAttach(t *testing.T) {
	result := recordLoopReport(t, trainingLoop{kernelTime: time.Hour})
	hang := findFinding(result, "hang")
	if !strings.HasPrefix(hang.Location, "hipStreamSynchronize in run_model") || !strings.Contains(result.Verdict.Reason, "behind attention_forward") {
		t.Errorf("the verdict is %+v with the finding %+v, expected a hang in run_model behind attention_forward", result.Verdict, hang)
	}
}

func TestReportShowsProbeTimeSeparately(t *testing.T) {
	w := newLoopWorkload(t, testbed.WithArgs(trainingLoop{copyStyle: "host", copyBytes: 64}.formatArgs()...))
	run := tracetest.AttachToWorkload(t, w, startUntilReady(t, w).PID, "--duration", "300ms", "--frequency", "0")
	result := runJSONReport(t, run.FinishRecording(t).Prefix+".db")
	total := result.Total
	if total.Probes < time.Duration(total.Copies)*time.Microsecond/2 || total.Cost > total.Blocked-total.Probes || result.Host.Probes == 0 {
		t.Errorf("the totals are %+v with %v of host time in probes, expected the probes' time outside the cost", total, result.Host.Probes)
	}
	if finding := findFinding(result, "tiny-copies"); finding.Lost > 0 {
		t.Errorf("the report has the finding %+v, expected none for calls that are shorter than their probes", finding)
	}
}

func TestReportFindsQueueEviction(t *testing.T) {
	w := newLoopWorkload(t, testbed.WithArgs(trainingLoop{sleepTime: time.Second / 2}.formatArgs()...))
	process := startUntilReady(t, w)
	gpuID := strings.TrimSpace(string(testbed.Must(os.ReadFile(filepath.Join(w.Sysroot.Dir, "sys/class/kfd/kfd/topology/nodes/1/gpu_id")))))
	counterPath := filepath.Join(w.Sysroot.Dir, "sys/class/kfd/kfd/proc", strconv.Itoa(process.PID), "stats_"+gpuID, "evicted_ms")
	testbed.RequireNoError(t, os.MkdirAll(filepath.Dir(counterPath), 0o755))
	setEvictedTime := func(milliseconds int) {
		testbed.RequireNoError(t, os.WriteFile(counterPath+".new", fmt.Appendln(nil, milliseconds), 0o644))
		testbed.RequireNoError(t, os.Rename(counterPath+".new", counterPath))
	}
	setEvictedTime(7000)
	run := tracetest.AttachToWorkload(t, w, process.PID)
	waitForReading := func(seconds float64) {
		run.WaitForRecording(t, fmt.Sprint("the evicted time is ", seconds, " s"), func(r *tracetest.Recording) bool {
			return slices.ContainsFunc(r.Readings, func(reading event.Reading) bool { return reading.Value == seconds })
		})
	}
	waitForReading(7)
	setEvictedTime(7500)
	waitForReading(7.5)
	if finding := findFinding(runJSONReport(t, run.StopRecording(t).Prefix+".db"), "queue-eviction"); finding.Lost != 500*time.Millisecond {
		t.Errorf("the finding is %+v, expected 500ms lost to evictions", finding)
	}
}

func TestReportShowsTitlesAndSkipsGeneratedCode(t *testing.T) {
	release := testbed.NewestRelease(t)
	w := release.NewProgram(t, "/usr/bin/python3", testbed.WithArgs("-I", "-S", "testdata/titled_workers.py", release.HIP))
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID)
	process.Resume(t)
	expected := []string{"VLLM::Worker_TP0_EP0", "VLLM::Worker_TP1_EP1"}
	run.WaitForRecording(t, "both workers have copied under their titles", func(r *tracetest.Recording) bool {
		return !slices.ContainsFunc(expected, func(title string) bool {
			return !slices.ContainsFunc(r.Copies(), func(call event.Call) bool { return r.Thread(call.Thread).Name == title })
		})
	})
	process.Wait(t)
	result := runJSONReport(t, run.FinishRecording(t).Prefix+".db")
	var titles []string
	for _, p := range result.Processes {
		titles = append(titles, p.Title)
	}
	slices.Sort(titles)
	if !slices.Equal(titles, expected) {
		t.Errorf("the processes have the titles %q, expected %q", titles, expected)
	}
	if !slices.ContainsFunc(result.Sites, func(site report.Site) bool { return site.Function == "train_step" && site.Via.Function == "call" }) {
		t.Errorf("the sites are %+v, expected train_step via the generated function", result.Sites)
	}
}
