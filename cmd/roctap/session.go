package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/tracer"
)

const targetsUsage = "-p PID | -a | --cgroup PATH | -- COMMAND ARG..."

// session holds the flags, the startup and the shutdown that the tracing commands share.
type session struct {
	config   tracer.Config
	duration positiveDuration
	child    *childProcess
	// stop ends tracing as Ctrl-C does, but does not signal a launched command. [session.trace] sets it.
	stop context.CancelFunc
	// waitMessage is a string that describes the current wait for descendants. It is unset or empty if there is none.
	waitMessage atomic.Value
}

// newSession adds the tracing flags to flags, and returns the session that they configure.
func newSession(flags *pflag.FlagSet) *session {
	s := &session{config: tracer.Config{Interval: tracer.DefaultInterval, DescendantTimeout: tracer.DefaultDescendantTimeout}}
	c := &s.config
	flags.SetInterspersed(false) // flags after the first positional argument belong to the launched command
	flags.VarP((*pidList)(&c.PIDs), "pid", "p", "trace these running processes and their descendants")
	flags.BoolVarP(&c.All, "all", "a", false, "trace every ROCm process")
	flags.StringVar(&c.Cgroup, "cgroup", "", "trace the processes in the cgroup at `PATH`")
	flags.VarP(&s.duration, "duration", "d", "stop after this duration")
	flags.VarP(newDecimalValue(&c.SampleHz, tracer.DefaultSampleHz), "frequency", "F", "sample threads at `HZ`; 0 disables sampling")
	flags.BoolVar(&c.LaunchStacks, "launch-stacks", false, "also probe kernel launches, for their stacks")
	flags.Var((*positiveDuration)(&c.DescendantTimeout), "descendant-timeout",
		"after the target exits, wait this long for its descendants to load ROCm")
	flags.Var((*positiveDuration)(&c.Interval), "interval", "interval between readings of GPUs and CPU clocks")
	flags.StringVar(&c.GPUs, "gpus", "all", "read this `LIST` of GPUs, by index or PCI address, all or none")
	flags.StringVar(&c.CPUs, "cpus", "", "read the clocks of this `LIST` of CPUs, all or none (default: those on which the targets may run)")
	flags.StringVar(&c.Sysroot, "sysroot", "/", "read /sys under `DIR`")
	return s
}

// addMaxOverheadFlag adds --max-overhead to flags. A defaultPercent of zero means none.
func (s *session) addMaxOverheadFlag(flags *pflag.FlagSet, defaultPercent float64) {
	s.config.MaxOverheadPercent = defaultPercent
	flags.Var((*overheadBudget)(&s.config.MaxOverheadPercent), "max-overhead",
		"trace a process in windows, and estimate its totals, if probes take more than this share of a thread's time")
}

// addStoreArgumentsFlag adds --store-arguments to flags, for a command whose output outlives it.
func (s *session) addStoreArgumentsFlag(flags *pflag.FlagSet) {
	flags.BoolVar(&s.config.StoreArguments, "store-arguments", false, "store whole command lines and process titles, which may contain secrets")
}

// configure validates the parsed flags and arguments of cmd, and completes s.config from them.
// If allByDefault is set, a command line without a target means --all.
func (s *session) configure(cmd *cobra.Command, allByDefault bool) error {
	if err := s.parseTrailingPIDs(cmd); err != nil {
		return err
	}
	c, flags := &s.config, cmd.Flags()
	switch {
	case c.SampleHz < 0:
		return fmt.Errorf("--frequency %d is negative: specify samples per second, or 0 for none", c.SampleHz)
	case c.SampleHz == 0:
		c.SampleHz = -1
	}
	hasTarget := len(c.PIDs) > 0 || c.All || c.Cgroup != ""
	switch {
	case flags.NArg() > 0 && hasTarget:
		return fmt.Errorf("cannot launch %q together with -p, -a or --cgroup\nto limit the duration, use -d", flags.Arg(0))
	case flags.NArg() > 0:
		var err error
		s.child, err = newChildProcess(flags.Args())
		if err == nil {
			c.Command = s.child.Cmd
		}
		return err
	case !hasTarget && !allByDefault:
		return errors.New("nothing to trace: specify -p PID, -a, --cgroup PATH or -- COMMAND")
	}
	c.All = c.All || !hasTarget
	return nil
}

// parseTrailingPIDs accepts "-p 1 2", the expansion of an unquoted $(pgrep NAME). Flag parsing has stopped at the
// second PID, as at a command to launch, so it is resumed with -p inserted.
func (s *session) parseTrailingPIDs(cmd *cobra.Command) error {
	flags := cmd.Flags()
	for len(s.config.PIDs) > 0 && flags.ArgsLenAtDash() < 0 {
		if _, err := strconv.Atoi(flags.Arg(0)); err != nil {
			break
		}
		if err := flags.Parse(append([]string{"-p"}, flags.Args()...)); err != nil {
			return wrapFlagError(cmd, err)
		}
		if flags.Changed("help") {
			return pflag.ErrHelp
		}
	}
	return nil
}

// trace delivers events to consumer until tracing stops. It then calls finalize with the error that ended the stream,
// if any, before it detaches the probes and waits for a launched command, whose exit status it returns.
func (s *session) trace(consumer event.Consumer, stderr io.Writer, finalize func(error) error) error {
	signals := newSignalHandler(s.child)
	defer signals.close()
	startCtx, cancel := signal.NotifyContext(context.Background(), signals.stopSignals...)
	defer cancel()
	s.config.OnDescendantWait = func(message string) {
		if s.waitMessage.Store(message); message != "" {
			printNotice(stderr, message+"; Ctrl-C stops")
		}
	}
	t, err := startTracer(startCtx, s.config)
	if err != nil {
		return err
	}
	if s.child != nil {
		s.child.startReaper()
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	s.stop = stop
	signals.start(stop, stderr)
	s.printStartMessage(t, stderr)
	setDefaultGCPercent()
	if s.duration > 0 {
		defer time.AfterFunc(time.Duration(s.duration), stop).Stop()
	}
	err = finalize(t.Run(ctx, consumer))
	slowDetachTimer := time.AfterFunc(2*time.Second, func() {
		fmt.Fprintln(stderr, "roctap: finished; the kernel is removing the probes one by one, which can take minutes")
	})
	t.Close()
	slowDetachTimer.Stop()
	if s.child == nil {
		return err
	}
	return s.child.waitForExit(err, stderr)
}

func (s *session) printStartMessage(t *tracer.Tracer, stderr io.Writer) {
	if s.child != nil {
		fmt.Fprintf(stderr, "roctap: tracing process %d and its descendants\n", s.child.Process.Pid)
		return
	}
	_, rocmProcessCount := t.Processes()
	stopCondition := "Ctrl-C stops"
	if s.duration > 0 {
		stopCondition = "stopping after " + s.duration.String()
	}
	fmt.Fprintf(stderr, "roctap: tracing %s; %s\n", english.Plural(rocmProcessCount, "ROCm process", "ROCm processes"), stopCondition)
	if rocmProcessCount == 0 {
		fmt.Fprintln(stderr, "roctap: no target has loaded HIP or HSA yet; waiting")
	}
}
