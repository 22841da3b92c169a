package e2e

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// The shares of the demo's time depend on the machine's load, so this test asserts only what each output names.
func TestDemoOutputsNameItsBottleneckKernelsAndRanges(t *testing.T) {
	testbed.RequireRoot(t)
	prefix := filepath.Join(t.TempDir(), "demo")
	argv, _, err := testbed.BuildDemoCommand(t.TempDir(), prefix)
	testbed.RequireNoError(t, err)
	if result := tracetest.StartCommand(t, exec.Command(argv[0], argv[1:]...)).Wait(t); result.ExitStatus != 0 {
		t.Fatalf("the demo ended with %v, expected status 0", result)
	}
	for arguments, expectedTexts := range map[string][]string{
		"-f folded --sample-type wall_gpu_idle": {";tokenize_prompts ("},
		"-f folded --sample-type dispatches":    {"demo;attention ", "demo;mlp_gemm ", "demo;rms_norm "},
		"-f csv --table ranges":                 {",thread range,tokenize,", ",thread range,decode,"},
		"-f html":                               {"tokenize_prompts (demo.c", "GPU 0 state", "Open ranges"},
	} {
		result := tracetest.Start(t, append([]string{"export", prefix, "-o", "-"}, strings.Fields(arguments)...)...).Wait(t)
		for _, expected := range expectedTexts {
			if !strings.Contains(result.Stdout, expected) {
				t.Errorf("export %s wrote %.1000q and %q, expected %q in the output", arguments, result.Stdout, result.Stderr, expected)
			}
		}
	}
}

func TestServeCountsDispatchesByKernel(t *testing.T) {
	const launchCount = 50
	var script testbed.Script
	stream := script.NewStream(0)
	script.Pause(testbed.PointReady)
	script.Repeat(launchCount, func() { script.LaunchKernel(testbed.Launch{Kernel: testbed.KernelGEMM, Stream: stream}) })
	script.WaitStream(stream)
	server, process := serveWorkload(t, testbed.NewestRelease(t).NewScriptWorkload(t, &script, testbed.PauseAt(testbed.PointReady, testbed.PointDone)))
	process.Resume(t)
	process.WaitForPause(t, testbed.PointDone)
	// A dispatch whose slot cannot be verified is counted, but not named.
	const seriesPattern = `roctap_kernel_dispatches_total\{[^}]*kernel="(?:[^"]*gemm|\[unknown kernel)`
	tracetest.WaitUntil(t, "serve has every dispatch", func() bool { return server.sumMetric(seriesPattern) >= launchCount })
	if status, metrics := fetchURL("http://" + server.address + "/metrics"); status != http.StatusOK || !strings.Contains(metrics, "gemm") ||
		server.sumMetric(seriesPattern) != launchCount || server.sumMetric("roctap_gpu_state_seconds_total") == 0 {
		t.Errorf("GET /metrics returned status %d and this, expected %d dispatches of gemm and GPU time:\n%s", status, launchCount, metrics)
	}
}
