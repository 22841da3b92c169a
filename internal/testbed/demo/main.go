// Demo records a small ROCm workload with roctap, on the simulator if the machine has no GPU.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/roctap/roctap/internal/testbed"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run() error {
	sysroot, err := os.MkdirTemp("", "roctap-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(sysroot)

	// roctap does not overwrite files, so each run has a unique prefix.
	argv, simulated, err := testbed.BuildDemoCommand(sysroot, time.Now().Format("demo-20060102-150405"))
	if err != nil {
		return err
	}
	if simulated {
		fmt.Fprintln(os.Stderr, "demo: no AMD GPU here, so the real ROCm libraries run on a simulated driver.")
		fmt.Fprintln(os.Stderr, "demo: calls, bytes and stacks are real; kernel and transfer times and GPU metrics are simulated.")
	}
	if os.Geteuid() != 0 {
		argv = append([]string{"sudo"}, argv...)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
