package pprofout_test

import (
	"fmt"
	"log"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/pprofout"
)

// A Builder consumes the stream of a tracer or a replay. This example constructs the stream itself. Use Write to save the
// profile.
func Example() {
	builder := pprofout.New()
	upload := event.Call{Thread: 1, Stack: 1, Function: "hipMemcpy", IsCopy: true, Bytes: event.Known[uint64](4096)}
	err := builder.Consume(&event.Batch{
		Processes: []event.Process{{ID: 1, PID: 4242, Name: "train", Rank: "3"}},
		Threads:   []event.Thread{{ID: 1, Process: 1, TID: 4242}},
		Stacks:    []event.Stack{{ID: 1, Frames: []event.Frame{{Function: "hipMemcpy"}, {Function: "load_batch"}}}},
		Calls:     []event.Call{upload, upload},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, sample := range builder.Profile().Sample {
		fmt.Println(sample.Value[0], "bytes from", sample.Location[1].Line[0].Function.Name, "in rank", sample.Label["rank"][0])
	}
	// Output: 8192 bytes from load_batch in rank 3
}
