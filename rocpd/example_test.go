package rocpd_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/rocpd"
)

// A Writer is an [event.Consumer], so a tracer can write to it directly. This example builds the batch by hand.
func Example() {
	directory, err := os.MkdirTemp("", "rocpd")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(directory)
	path := filepath.Join(directory, "run.db")

	writer, err := rocpd.Create(path)
	if err != nil {
		log.Print(err)
		return
	}
	writeErr := writer.Consume(&event.Batch{
		Recording: &event.Recording{Start: 1, Agents: []agents.Agent{{Type: agents.CPU}}},
		Processes: []event.Process{{ID: 1, PID: 4242, Name: "train", Start: 1}},
		Threads:   []event.Thread{{ID: 1, Process: 1, TID: 4242}},
		Calls: []event.Call{{
			ID: 1, Thread: 1, Function: "hipMemcpy", Role: event.RoleCopy, Outcome: event.Succeeded,
			Start: 1000, End: 9000, IsCopy: true, Bytes: event.Known[uint64](4096),
		}},
	})
	closeErr := writer.Close()

	replayErr := rocpd.Replay(path, event.Each(func(item any) error {
		if call, isCall := item.(*event.Call); isCall {
			fmt.Println(call.Function, call.Bytes.Value, call.Blocked())
		}
		return nil
	}))
	if err := errors.Join(writeErr, closeErr, replayErr); err != nil {
		fmt.Println(err)
	}
	// Output: hipMemcpy 4096 8µs
}
