package perfetto

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/internal/export/perfetto/perfettotest"
)

func TestTraceProcessorReadsEveryField(t *testing.T) {
	var output bytes.Buffer
	trace := New(&output)
	trace.SetWallClock(100, time.Unix(7, 0))
	process := trace.AddProcessTrack(41, "train\x1b")
	thread := trace.AddThreadTrack(41, 42, "loader")
	engine := trace.AddTrack(trace.AddTrack(0, "GPU 0"), "engine")
	trace.AddSlice(engine, 150, 400, Event{Name: "transfer", FlowIn: 9})
	trace.AddSlice(thread, 100, 200, Event{Name: "outer", FlowOut: 9, Args: []Arg{Text("a", "x\ny"), Int("b", -2), Pointer("c", 16)}})
	trace.AddSlice(thread, 100, 200, Event{Name: "inner"})
	trace.AddInstant(thread, 300, Event{Name: "tick\xff"})
	trace.AddCounterValue(trace.AddCounterTrack(process, "power"), 120, 1.5)
	instantTrack := trace.AddTrack(0, "many")
	for i := range int64(2 * (maxInternedStrings + 1)) {
		trace.AddInstant(instantTrack, 1000+i, Event{Name: fmt.Sprint(i % (maxInternedStrings + 1))})
	}
	if err := trace.Flush(); err != nil {
		t.Fatal(err)
	}

	actual := perfettotest.Query(t, output.Bytes(),
		`SELECT printf('%s %d+%d depth %d in %s %d of %s %d', s.name, ts, dur, depth, t.name, tid, p.name, pid) FROM slice s
			JOIN thread_track k ON k.id = track_id JOIN thread t USING (utid) JOIN process p USING (upid) ORDER BY ts, depth`,
		`SELECT key || '=' || display_value FROM args JOIN slice USING (arg_set_id) WHERE name = 'outer' ORDER BY key`,
		`SELECT printf('%s to %s on %s of %s', a.name, b.name, k.name, g.name) FROM flow JOIN slice a ON a.id = slice_out
			JOIN slice b ON b.id = slice_in JOIN track k ON k.id = b.track_id JOIN track g ON g.id = k.parent_id`,
		`SELECT printf('%s of %d at %d: %g', k.name, pid, ts, value) FROM counter
			JOIN process_counter_track k ON k.id = track_id JOIN process USING (upid)`,
		`SELECT '' || to_realtime(150)`,
		fmt.Sprintf(`SELECT '' || count(*) FROM slice WHERE name = '' || ((ts - 1000) %% %d)`, maxInternedStrings+1))
	expected := [][]string{
		{
			`outer 100+100 depth 0 in loader 42 of train\x1b 41`,
			`inner 100+100 depth 1 in loader 42 of train\x1b 41`,
			`tick\xff 300+0 depth 0 in loader 42 of train\x1b 41`,
		},
		{"debug.a=x\ny", "debug.b=-2", "debug.c=0x10"},
		{"outer to transfer on engine of GPU 0"},
		{"power of 41 at 120: 1.5"},
		{"7000000050"},
		{fmt.Sprint(2 * (maxInternedStrings + 1))},
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("the trace's rows (-expected +actual):\n%s", diff)
	}
}
