package rocpd

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/smi"
)

// The tests in this file read files that AMD's tools wrote on real GPUs, and compare the stream with plain SQL.

// unionSQL selects the length of the union of the intervals of the subquery %s.
const unionSQL = `SELECT sum(max(0, "end" - max(start, coalesce(previous_end, start)))) FROM (SELECT start, "end",
	max("end") OVER (ORDER BY start, "end" ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS previous_end FROM (%s))`

func TestReplayOfRealFilesMatchesSQL(t *testing.T) {
	for name, checkFile := range map[string]func(*testing.T, *eventtest.Collector){
		"systems-transpose": func(t *testing.T, replayed *eventtest.Collector) {
			assertEqual(t, "the copies", formatCopyTotals(replayed), "HtoD 24 787251200 81866950; DtoH 24 787251200 55278381; 2 streams")
			assertEqual(t, "the peak VRAM", findMaxReading(replayed, smi.VRAMUsed.String()), event.Known(2117689344.0))
			assertEqual(t, "the peak power", findMaxReading(replayed, smi.Power.String()), event.Maybe[float64]{})
		},
		"systems-bit-extract": func(t *testing.T, replayed *eventtest.Collector) {
			assertEqual(t, "the copies", formatCopyTotals(replayed), "HtoD 1 4000000 78000; DtoH 1 4000000 76321; 1 streams")
			assertEqual(t, "the user time", findMaxReading(replayed, event.UserTime), event.Known(0.447336))
			assertEqual(t, "the peak resident size", findMaxReading(replayed, event.ResidentMemory), event.Known(877703168.0))
			if faults := findMaxReading(replayed, event.PageFaults); faults.Value < 142942 || faults.Value > 1e6 {
				t.Errorf("the count of page faults is %v, expected 142942 to 1000000", faults)
			}
		},
		"v3-memory-bound": func(t *testing.T, replayed *eventtest.Collector) {
			assertEqual(t, "the copies", formatCopyTotals(replayed), "HtoD 80 2684354560 47231278; DtoH 80 2684354560 55964007; 1 streams")
			var blocked time.Duration
			for _, call := range replayed.Copies() {
				blocked += call.Blocked()
			}
			assertEqual(t, "the blocked time of the copies", blocked.Round(time.Millisecond), 171*time.Millisecond)
		},
		"v3-roctx": func(t *testing.T, replayed *eventtest.Collector) {
			assertEqual(t, "the copies", formatCopyTotals(replayed), "HtoD 50 838860800 15046083; DtoH 100 1677721600 32922003; 2 streams")
			assertEqual(t, "the first range", replayed.Ranges[0].Text, "phase1_bulk_h2d")
			assertEqual(t, "the ranges of the first copy", replayed.Copies()[0].Ranges, &event.RangeStack{Text: "phase1_bulk_h2d"})
			var sizes []string
			for _, call := range replayed.Calls {
				if call.Allocation != nil && !isHSAFunction(call.Function) {
					sizes = append(sizes, fmt.Sprint(call.Function, " ", call.Allocation.Kind, " ", call.Bytes.Value))
				}
			}
			assertEqual(t, "the allocations of HIP", slices.Compact(sizes), []string{"hipMalloc device 16777216", "hipFree device 16777216"})
		},
		"v3-hip-only": func(t *testing.T, replayed *eventtest.Collector) {
			assertEqual(t, "the copies", formatCopyTotals(replayed), "HtoD 1 4096 0; DtoH 1 4096 0; 1 streams")
		},
		"v3-kernels-only": func(t *testing.T, replayed *eventtest.Collector) {
			times := sumGPUTimes(replayed)
			assertEqual(t, "the idle time", times.Idle, 0)
			assertEqual(t, "the unknown time", times.Unknown, 158896791261971-158896779083274-9920964)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := extractDatabase(t, testbed.RequireSharedPath(t, "data/rocpd/"+name+".db.gz"))
			replayed, original := replayChecked(t, path), openDatabase(t, path)
			checkFile(t, replayed)
			compareTimelineWithSQL(t, replayed, original)
			compareConversionWithSQL(t, replayed, original)
		})
	}
}

func assertEqual[T any](t *testing.T, subject string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", subject, diff)
	}
}

// formatCopyTotals returns the count, bytes and transfer time of the copies in each direction, and the number of their streams.
func formatCopyTotals(replayed *eventtest.Collector) (text string) {
	streams := map[event.Maybe[uint64]]bool{}
	for _, direction := range []event.Direction{event.HostToDevice, event.DeviceToHost} {
		var copyCount, byteCount, nanoseconds uint64
		for _, call := range replayed.Calls {
			if call.IsCopy && call.Direction() == direction {
				copyCount, byteCount, nanoseconds = copyCount+1, byteCount+call.Bytes.Value, nanoseconds+uint64(call.Transfer.Duration())
				streams[call.Stream] = true
			}
		}
		text += fmt.Sprintf("%s %d %d %d; ", direction, copyCount, byteCount, nanoseconds)
	}
	return fmt.Sprint(text, len(streams), " streams")
}

func findMaxReading(replayed *eventtest.Collector, counterName string) (maximum event.Maybe[float64]) {
	for _, reading := range replayed.Readings {
		if replayed.Counters[reading.Counter-1].Name == counterName {
			maximum = event.Known(max(maximum.Value, reading.Value))
		}
	}
	return maximum
}

func sumGPUTimes(replayed *eventtest.Collector) (times event.GPUTimes) {
	for _, activity := range replayed.GPUActivities {
		for _, state := range event.GPUStates() {
			times.Add(state, activity.Times.Get(state))
		}
	}
	return times
}

func compareTimelineWithSQL(t *testing.T, replayed *eventtest.Collector, original *database) {
	const dispatchesSQL = `SELECT start, "end" FROM rocpd_kernel_dispatch d JOIN rocpd_info_kernel_symbol s ON s.id = d.kernel_id`
	measureUnion := func(sql string) time.Duration { return time.Duration(original.queryInt(fmt.Sprintf(unionSQL, sql))) }
	var total event.KernelActivity
	for _, activity := range replayed.GPUActivities {
		for _, kernel := range activity.Kernels {
			total.Dispatches, total.Time = total.Dispatches+kernel.Dispatches, total.Time+kernel.Time
			if kernel.Kernel.Name == "" || strings.Contains(kernel.Kernel.Name, descriptorSuffix) {
				t.Fatalf("a kernel is named %q, expected a name without %q", kernel.Kernel.Name, descriptorSuffix)
			}
		}
	}
	times := sumGPUTimes(replayed)
	assertEqual(t, "the dispatch count", int64(total.Dispatches), original.queryInt("SELECT count(*) FROM rocpd_kernel_dispatch"))
	assertEqual(t, "the sum of the kernels' times", total.Time, measureUnion(dispatchesSQL))
	assertEqual(t, "the time in kernels", times.Kernel, measureUnion(dispatchesSQL+" WHERE s.display_name NOT LIKE '%rocclr%'"))
	assertEqual(t, "the busy time", times.Kernel+times.Copy, measureUnion(dispatchesSQL+` UNION ALL SELECT start, "end" FROM rocpd_memory_copy`))
	t.Logf("%+v", times)
	testbed.RequireNoError(t, original.err)
}

// compareConversionWithSQL writes replayed to a new file, and checks that it has the calls, copies, allocations and ranges of original.
func compareConversionWithSQL(t *testing.T, replayed *eventtest.Collector, original *database) {
	writer, path := createWriter(t)
	testbed.RequireNoError(t, writer.Consume(&replayed.Batch))
	testbed.RequireNoError(t, writer.Close())
	requireSameStream(t, replayed, replayChecked(t, path))
	converted := openDatabase(t, path)
	const regionsSQL = `FROM (SELECT r.*, n.string AS name, c.string AS category FROM rocpd_region r JOIN rocpd_string n ON n.id = r.name_id
		JOIN rocpd_event e ON e.id = r.event_id JOIN rocpd_string c ON c.id = e.category_id) WHERE `
	for _, sql := range []string{
		`SELECT name, count(*), sum("end" - start) ` + regionsSQL + isAPISQL +
			" AND (name LIKE 'hipMem%' OR name LIKE 'hip%Synchronize' OR name IN ('hipMalloc', 'hipFree', 'hipLaunchKernel')) GROUP BY name",
		`SELECT count(*), sum("end" - start) ` + regionsSQL + isMarkerSQL,
		`SELECT count(*), sum(size), sum("end" - start) FROM rocpd_memory_copy WHERE "end" > start`,
		"SELECT type, count(*), sum(size) FROM rocpd_memory_allocate GROUP BY type",
	} {
		assertEqual(t, sql, formatRows(t, converted, sql), formatRows(t, original, sql))
	}
	if !slices.ContainsFunc(replayed.Notices, func(notice event.Notice) bool { return notice.Kind == event.NoticeUnreadRows }) {
		t.Errorf("the notices are %v, expected one of kind %q", replayed.Notices, event.NoticeUnreadRows)
	}
}
