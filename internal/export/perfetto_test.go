package export

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/export/perfetto/perfettotest"
	"github.com/roctap/roctap/internal/textfmt"
)

func TestPerfettoOfTwoNodes(t *testing.T) {
	const millisecondsSQL = "(%s - 3600000000000) / 1000000" // since the early node's start
	timestamp := fmt.Sprintf(millisecondsSQL, "s.ts")
	actual := perfettotest.Query(t, exportToBytes(t, NewPerfetto, recordTwoNodes(t)...),
		`SELECT printf('%d+%d %s, depth %d, in %s of %s', `+timestamp+`, dur / 1000000, s.name, depth, t.name, p.name) FROM slice s
			JOIN thread_track k ON k.id = track_id JOIN thread t USING (utid) JOIN process p USING (upid) ORDER BY ts`,
		`SELECT printf('%d to %d+%d %s on %s', `+fmt.Sprintf(millisecondsSQL, "call.ts")+`, `+timestamp+`, s.dur / 1000000, s.name, k.name)
			FROM slice s JOIN track k ON k.id = s.track_id LEFT JOIN flow ON slice_in = s.id LEFT JOIN slice call ON call.id = slice_out
			WHERE k.name LIKE '%transfers%' ORDER BY s.ts`,
		`SELECT printf('%s at %d: %g', k.name, `+timestamp+`, value) FROM counter s JOIN counter_track k ON k.id = track_id
			WHERE value < 300 ORDER BY ts`,
		`SELECT key || '=' || display_value FROM args WHERE arg_set_id = (SELECT arg_set_id FROM slice WHERE `+
			fmt.Sprintf(millisecondsSQL, "ts")+` = 35) ORDER BY key`,
		`SELECT printf('%d %s: %s', `+timestamp+`, k.name, s.name) FROM slice s JOIN track k ON k.id = track_id
			WHERE k.name LIKE 'late losses%' OR k.name LIKE 'CPU samples%' ORDER BY ts`,
		`SELECT extract_arg(arg_set_id, 'debug.text') FROM slice WHERE name = 'notice' ORDER BY ts`)

	earlySuffix, lateSuffix := "in loader of early "+textfmt.EscapeNonPrintable(injectionName)+" rank 3", "in loader (TID 71) of late train rank 3 (PID 70)"
	expected := [][]string{{
		"10+3 hipMemcpyAsync, depth 0, " + earlySuffix,
		"11+1 hsa_amd_memory_async_copy, depth 1, " + earlySuffix,
		"20+1 hipMemcpyAsync, depth 0, " + earlySuffix,
		"35+3 hipMemcpyAsync, depth 0, " + lateSuffix,
		"36+1 hsa_amd_memory_async_copy, depth 1, " + lateSuffix,
		"45+1 hipMemcpyAsync, depth 0, " + lateSuffix,
		"70+0 hipMemcpyAsync, depth 0, " + earlySuffix,
		"95+0 hipMemcpyAsync, depth 0, " + lateSuffix,
	}, {
		"10 to 12+30 HtoD (measured) on early GPU 1 transfers HtoD",
		"20 to 20+40 HtoD (upper bound) on early GPU 1 transfers HtoD",
		"35 to 37+30 HtoD (measured) on late GPU 1 transfers HtoD",
		"45 to 45+40 HtoD (upper bound) on late GPU 1 transfers HtoD",
	}, {
		"early GPU 1 power_watts at 0: 100", "process_page_faults at 1: 9",
		"late GPU 1 power_watts at 25: 100", "process_page_faults at 26: 9",
	}, {
		"debug.bytes=30000000", "debug.direction=HtoD", "debug.dst=GPU 1", "debug.path=engine", "debug.src=pinned",
		"debug.stack=hipMemcpyAsync\ntrain (train.py:7)", "debug.stream=0x0", "debug.timing=measured",
	}, {
		"5 CPU samples of loader 71: hipMemcpyAsync", "30 CPU samples of loader 71: hipMemcpyAsync",
		"105 late losses and notices: lost: copies", "106 late losses and notices: notice",
	}, {
		"process 70: " + textfmt.EscapeNonPrintable(injectionName), "process 70: train",
	}}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("the trace's rows (-expected +actual):\n%s", diff)
	}
}

func TestPerfettoKeepsEveryTransferAndReading(t *testing.T) {
	path, liveStream := recordGeneratedStream(t, 2)
	var totalBytes uint64
	var transferCount, flowCount, checksum int64
	for _, c := range liveStream.Copies() {
		if totalBytes += c.Bytes.Value; c.Transfer.Timing != event.TimingUnknown {
			// The sum of the squared durations changes if two transfers swap their end times.
			transferCount, checksum = transferCount+1, checksum+int64(c.Transfer.Duration()*c.Transfer.Duration())
			if c.Transfer.Start >= c.Start {
				flowCount++
			}
		}
	}
	actual := perfettotest.Query(t, exportToBytes(t, NewPerfetto, path), `
		SELECT printf('%d %d %d %d %d', (SELECT sum(extract_arg(arg_set_id, 'debug.bytes')) FROM slice),
			count(*), sum(dur * dur), (SELECT count(*) FROM flow), 
			(SELECT count(*) FROM counter JOIN counter_track t ON t.id = track_id WHERE t.name NOT LIKE '%allocated_bytes'))
		FROM slice JOIN track k ON k.id = track_id WHERE k.name LIKE '%transfers%' AND depth = 0`)
	if expected := fmt.Sprint(totalBytes, transferCount, checksum, flowCount, len(liveStream.Readings)); actual[0][0] != expected || flowCount == 0 {
		t.Errorf("the trace's bytes, transfers, checksum, flows and readings are %s, expected %s", actual[0][0], expected)
	}
}
