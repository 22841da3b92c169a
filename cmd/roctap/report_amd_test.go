package main

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/testbed"
)

// gpuTimesSQL selects the time in which a kernel ran, the time in which any operation ran, and the time from the first operation to the last.
const gpuTimesSQL = `
WITH operations AS (SELECT start, "end", 1 AS is_kernel FROM rocpd_kernel_dispatch UNION ALL SELECT start, "end", 0 FROM rocpd_memory_copy),
sets AS (SELECT start, "end", 'kernel' AS name FROM operations WHERE is_kernel UNION ALL SELECT start, "end", 'any' FROM operations),
lengths AS (SELECT name, max(0, "end" - max(start, coalesce(max("end") OVER earlier, start))) AS length FROM sets
	WINDOW earlier AS (PARTITION BY name ORDER BY start, "end" ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))
SELECT total(length) FILTER (WHERE name = 'kernel'), total(length) FILTER (WHERE name = 'any'),
	(SELECT max("end") - min(start) FROM operations) FROM lengths`

// The files are from real GPUs.
func TestReportOfAMDFilesAgreesWithSQL(t *testing.T) {
	for name, expectedVerdict := range map[string]report.VerdictKind{
		"systems-transpose": report.WaitingForGPU, "systems-bit-extract": report.HostBound, "v3-memory-bound": report.CopyBound,
		"v3-roctx": report.WaitingForGPU, "v3-hip-only": report.HostBound, "v3-kernels-only": report.WaitingForGPU,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "run.db")
			testbed.RunCommand(t, "sh", "-c", `gzip -dc "$0" > "$1"`, testbed.RequireSharedPath(t, "data/rocpd/"+name+".db.gz"), path)
			connection := testbed.Must(sqlite3.Open(path))
			defer connection.Close()
			row, _, err := connection.Prepare(gpuTimesSQL)
			testbed.RequireNoError(t, err)
			defer row.Close()
			if !row.Step() {
				t.Fatalf("query the GPU's times: %v", row.Err())
			}
			kernelTime, busyTime, totalTime := time.Duration(row.ColumnInt64(0)), time.Duration(row.ColumnInt64(1)), time.Duration(row.ColumnInt64(2))
			timesByVerdict := map[report.VerdictKind]time.Duration{report.WaitingForGPU: kernelTime, report.CopyBound: busyTime - kernelTime, report.HostBound: totalTime - busyTime}
			result := runJSONReport(t, path)
			if actual := result.Verdict.Kind; actual != expectedVerdict || timesByVerdict[actual] != max(kernelTime, busyTime-kernelTime, totalTime-busyTime) {
				t.Errorf("the verdict is %q, expected %q, which has the largest of the times %v", actual, expectedVerdict, timesByVerdict)
			}
			// The report counts the runtime's blit kernels as copies.
			if actual := result.GPUTime; (actual.Kernel-kernelTime).Abs() > kernelTime/100 || actual.Kernel+actual.Copy != busyTime {
				t.Errorf("the GPU's times are %+v, expected about %v in kernels and %v in any operation", actual.SampledTimes, kernelTime, busyTime)
			}
		})
	}
}
