package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// ucxFinalRow matches the last row of ucx_perftest's table, and captures its overall bandwidth in MiB/s.
var ucxFinalRow = regexp.MustCompile(`(?m)^Final:(?:\s+\S+){5}\s+(\S+)`)

// ucx_perftest enqueues many copies at once, so the sum of their durations is many times the duration of its loop.
func TestUCXPerftestBandwidth(t *testing.T) {
	args := strings.Fields("-l -t tag_bw -m host,rocm -s 1048576 -n 100 -w 0")
	w := testbed.NewApplication(t, "ucx_perftest", testbed.WithArgs(args...),
		testbed.WithEnv("UCX_MEMTYPE_CACHE=n", "UCX_TLS=self,rocm_copy", "SIMGPU_MB_PER_S=200"))
	recording := launchWithWrapper(t, []string{"unshare", "--net"}, w)

	match, directions := ucxFinalRow.FindStringSubmatch(recording.Stdout), readApplicationReport(t, recording).Directions
	if match == nil || len(directions) != 1 {
		t.Fatalf("ucx_perftest printed %q and the report has %+v, expected a final row and one direction", recording.Stdout, directions)
	}
	// The loop also includes the time between transfers and UCX's setup of the first, so load can only increase the ratio.
	const minRatio, maxRatio = 0.75, 3
	actual, expected := directions[0].Bandwidth.BytesPerSecond, testbed.Must(strconv.ParseFloat(match[1], 64))*(1<<20)
	var summedTime time.Duration
	for _, call := range recording.Copies() {
		summedTime += call.Transfer.Duration()
	}
	t.Logf("the report has %.0f bytes/s, and ucx_perftest %.0f; the durations of the transfers sum to %v", actual, expected, summedTime)
	if actual < minRatio*expected || actual > maxRatio*max(expected, 200e6) {
		t.Errorf("the report's bandwidth is %.0f bytes/s, expected about the %.0f of ucx_perftest", actual, expected)
	}
}

// UCX calls HSA without HIP, and makes one copy for each message.
func TestUCXPerftestCopies(t *testing.T) {
	const messageCount, messageBytes = 200, 1 << 20
	for memoryTypes, direction := range map[string]event.Direction{"host,rocm": event.HostToDevice, "rocm,host": event.DeviceToHost} {
		t.Run(string(direction), func(t *testing.T) {
			args := fmt.Sprintf("-l -t tag_bw -m %s -s %d -n %d -w 0", memoryTypes, messageBytes, messageCount)
			w := testbed.NewApplication(t, "ucx_perftest", testbed.WithArgs(strings.Fields(args)...),
				testbed.WithEnv("UCX_MEMTYPE_CACHE=n", "UCX_TLS=self,rocm_copy"))
			recording := launchWithWrapper(t, []string{"unshare", "--net"}, w) // no socket of UCX is reachable from the host

			report, expected := readApplicationReport(t, recording), copyTotal{messageCount, messageCount * messageBytes}
			if report.Total != expected || len(report.Sites) != 1 {
				t.Fatalf("report is %+v, expected %+v from one call site; notices %+v", report, expected, recording.Notices)
			}
			if site := report.Sites[0]; site.copyTotal != expected || site.Direction != direction ||
				filepath.Base(site.File) != "ucx_perftest" || !strings.HasPrefix(site.Called, "hsa_amd_memory_async_copy") {
				t.Errorf("call site is %+v, expected %+v %s from ucx_perftest through HSA", site, expected, direction)
			}
			for _, call := range recording.Copies() {
				functions := recording.FunctionNames(call.Stack)
				if !slices.Contains(functions, "__libc_start_main") || !slices.Contains(functions, "uct_rocm_copy_ep_zcopy") {
					t.Fatalf("stack is %q, expected one from __libc_start_main to uct_rocm_copy_ep_zcopy", functions)
				}
				if call.Bytes.Value != messageBytes || call.Direction() != direction {
					t.Fatalf("copy is %+v, expected %d bytes %s", call, messageBytes, direction)
				}
			}
		})
	}
}
