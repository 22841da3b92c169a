package main

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/roctap/roctap/internal/dump"
)

type dumpCommand struct {
	config dump.Config
	asJSON bool
}

func newDumpCommand() *cobra.Command {
	c := &dumpCommand{config: dump.Config{Timeout: 5 * time.Second}}
	cmd := &cobra.Command{
		Use:   "dump [flags] -p PID | -a | --cgroup PATH",
		Short: "print where each thread is, and the head of each GPU queue",
		Long:  "It attaches no probe and stops no thread. Identical stacks are grouped.",
		RunE:  c.run,
	}
	flags := cmd.Flags()
	flags.VarP((*pidList)(&c.config.Selection.PIDs), "pid", "p", "dump these processes and their descendants")
	flags.BoolVarP(&c.config.Selection.All, "all", "a", false, "dump every ROCm process")
	flags.StringVar(&c.config.Selection.Cgroup, "cgroup", "", "dump the processes in the cgroup at `PATH`")
	flags.BoolVar(&c.asJSON, "json", false, "print JSON")
	flags.Var((*positiveDuration)(&c.config.Timeout), "timeout", "wait this long for a process whose memory or files block")
	flags.StringVar(&c.config.Sysroot, "sysroot", "/", "read /sys under `DIR`")
	return cmd
}

func (c *dumpCommand) run(cmd *cobra.Command, args []string) error {
	selection := &c.config.Selection
	if len(selection.PIDs) == 0 {
		if err := expectArgs(0, 0, "no arguments; specify a process with -p PID")(cmd, args); err != nil {
			return err
		}
	}
	for _, argument := range args { // "-p 1 2" is the expansion of an unquoted $(pgrep NAME)
		if err := (*pidList)(&selection.PIDs).Set(argument); err != nil {
			return err
		}
	}
	if len(selection.PIDs) == 0 && !selection.All && selection.Cgroup == "" {
		return errors.New("nothing to dump: specify -p PID, -a or --cgroup PATH")
	}
	dumper, err := dump.Open(cmd.Context(), c.config)
	if err != nil {
		return err
	}
	defer dumper.Close()
	snapshot, err := dumper.TakeSnapshot()
	if err != nil {
		return err
	}
	if c.asJSON {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(snapshot)
	}
	for _, notice := range snapshot.Notices {
		printNotice(cmd.ErrOrStderr(), notice)
	}
	if len(snapshot.Processes) == 0 {
		printNotice(cmd.ErrOrStderr(), "no matching process is running")
		return nil
	}
	return snapshot.WriteText(cmd.OutOrStdout())
}
