package tracer_test

import (
	"context"
	"fmt"
	"log"
	"os/exec"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/tracer"
)

// This prints each copy of a running process for ten seconds. It needs root.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	t, err := tracer.Start(ctx, tracer.Config{PIDs: []int{4242}})
	if err != nil {
		log.Print(err)
		return
	}
	defer t.Close()

	err = t.Run(ctx, event.Each(func(e any) error {
		switch e := e.(type) {
		case *event.Call:
			if e.IsCopy {
				fmt.Println(e.Function, e.Direction(), e.Bytes.Value)
			}
		case *event.Loss:
			fmt.Println("lost", e.Count, e.Kind)
		}
		return nil
	}))
	if err != nil {
		log.Print(err)
	}
}

// This launches a command, and sums its copies batch by batch. It needs root.
func Example_batches() {
	command := exec.Command("python3", "train.py")
	t, err := tracer.Start(context.Background(), tracer.Config{Command: command})
	if err != nil {
		log.Print(err)
		return
	}
	defer t.Close()

	var copiedBytes, lostBytes uint64
	err = t.Run(context.Background(), event.ConsumerFunc(func(batch *event.Batch) error {
		for i := range batch.Calls {
			if call := &batch.Calls[i]; call.IsCopy {
				copiedBytes += call.Bytes.Value
			}
		}
		for _, loss := range batch.Losses {
			lostBytes += loss.Bytes
		}
		return nil
	}))
	fmt.Println(copiedBytes, "bytes seen and", lostBytes, "lost;", err, command.Wait())
}
