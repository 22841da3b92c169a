package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/roctap/roctap/internal/doctor"
)

type doctorCommand struct {
	pids    pidList
	asJSON  bool
	sysroot string
}

func newDoctorCommand() *cobra.Command {
	c := &doctorCommand{}
	cmd := &cobra.Command{
		Use:   "doctor [flags]",
		Short: "check the prerequisites for tracing, and suggest fixes",
		Args:  expectArgs(0, 0, "no arguments; specify a process with -p PID"),
		RunE:  c.run,
	}
	flags := cmd.Flags()
	flags.VarP(&c.pids, "pid", "p", "check this process's libraries, not the installed ones")
	flags.BoolVar(&c.asJSON, "json", false, "print JSON")
	flags.StringVar(&c.sysroot, "sysroot", "/", "read /sys under `DIR`")
	return cmd
}

func (c *doctorCommand) run(cmd *cobra.Command, _ []string) error {
	if len(c.pids) > 1 {
		return fmt.Errorf("--pid lists %d processes, but doctor checks at most one", len(c.pids))
	}
	report, err := doctor.RunChecks(c.sysroot, append(c.pids, 0)[0])
	if err != nil {
		return err
	}

	b, stdout := readBuildInfo(), cmd.OutOrStdout()
	if c.asJSON {
		err = json.NewEncoder(stdout).Encode(struct {
			buildInfo
			*doctor.Report
		}{b, report})
	} else {
		fmt.Fprintf(stdout, "roctap %s, commit %s\n\n", b.Version, b.Commit)
		err = report.Print(stdout)
	}
	if err == nil && !report.IsTraceable() {
		return exitStatus(1)
	}
	return err
}
