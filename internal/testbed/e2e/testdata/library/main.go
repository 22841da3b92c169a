// Command library records a command through roctap's public API. The tests build it as a separate module.
//
// Usage: library PREFIX SYSROOT COMMAND ARG...
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"

	"github.com/roctap/roctap/rocpd"
	"github.com/roctap/roctap/tracer"
)

func main() {
	if err := recordCommand(os.Args[1], os.Args[2], exec.Command(os.Args[3], os.Args[4:]...)); err != nil {
		log.Fatal(err)
	}
}

func recordCommand(prefix, sysroot string, command *exec.Cmd) error {
	database, err := rocpd.Create(prefix + ".db")
	if err != nil {
		return err
	}
	t, err := tracer.Start(context.Background(), tracer.Config{Command: command, Sysroot: sysroot})
	if err != nil {
		return err
	}
	defer t.Close()
	return errors.Join(t.Run(context.Background(), database), database.Close(), command.Wait())
}
