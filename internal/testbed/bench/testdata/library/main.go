// Library traces a process through package tracer, with a consumer that only counts the copies.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/tracer"
)

func main() {
	pid := flag.Int("p", 0, "trace this process")
	sysroot := flag.String("sysroot", "", "read /sys under this directory")
	flag.Parse()
	if err := trace(tracer.Config{PIDs: []int{*pid}, Sysroot: *sysroot}); err != nil {
		log.Fatal(err)
	}
}

func trace(config tracer.Config) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	t, err := tracer.Start(ctx, config)
	if err != nil {
		return err
	}
	defer t.Close()
	fmt.Fprintln(os.Stderr, "roctap: tracing")

	copies := 0
	err = t.Run(ctx, event.ConsumerFunc(func(batch *event.Batch) error {
		for i := range batch.Calls {
			if batch.Calls[i].IsCopy {
				copies++
			}
		}
		return nil
	}))
	fmt.Println(copies, "copies")
	return err
}
