package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/text"
	"github.com/roctap/roctap/tracer"
)

const minRefreshInterval = 100 * time.Millisecond

type topCommand struct {
	session *session
	refresh positiveDuration
	asJSON  bool
}

func newTopCommand() *cobra.Command {
	c := &topCommand{refresh: positiveDuration(time.Second)}
	cmd := &cobra.Command{
		Use:   "top [flags] [" + targetsUsage + "]",
		Short: "show GPU state, kernels, call sites and copies live",
		RunE:  c.run,
	}
	flags := cmd.Flags()
	flags.VarP(&c.refresh, "refresh", "r", "interval between frames")
	c.session = newSession(flags)
	c.session.addMaxOverheadFlag(flags, defaultMonitorOverheadPercent)
	flags.BoolVar(&c.asJSON, "json", false, "print each frame as a line of JSON")
	// Frames do not show CPU samples.
	c.session.config.SampleHz, c.session.config.WallSampleHz = 0, tracer.DefaultSampleHz
	flags.Lookup("frequency").Hidden = true
	return cmd
}

func (c *topCommand) run(cmd *cobra.Command, _ []string) error {
	session, stdout, stderr := c.session, cmd.OutOrStdout(), cmd.ErrOrStderr()
	if err := session.configure(cmd, true); err != nil {
		return err
	}
	refresh := time.Duration(c.refresh)
	if refresh < minRefreshInterval {
		return fmt.Errorf("--refresh %v is too short: specify at least %v", refresh, minRefreshInterval)
	}

	var renderErr error
	render := (&framePrinter{output: stdout}).printFrame
	if c.asJSON {
		render = func(frame *report.Frame) error { return json.NewEncoder(stdout).Encode(frame) }
	}
	renderer := newLiveRenderer(refresh, func(frame *report.Frame) {
		if message, _ := session.waitMessage.Load().(string); message != "" && !c.asJSON { // a redraw erases the line on stderr
			frame.Notices = append(slices.Clip(frame.Notices), report.Notice{Text: message})
		}
		if renderErr == nil {
			if renderErr = render(frame); renderErr != nil {
				session.stop()
			}
		}
	})
	restoreTerminal := func() {}
	watchKeys := event.ConsumerFunc(func(batch *event.Batch) error {
		if batch.Recording != nil && session.child == nil && !c.asJSON { // a launched command owns the standard input
			restoreTerminal = watchQuitKey(os.Stdin, session.stop)
		}
		return nil
	})
	return session.trace(event.Tee(watchKeys, renderer), stderr, func(streamErr error) error {
		restoreTerminal()
		renderer.stop()
		switch {
		case errors.Is(renderErr, syscall.EPIPE): // the reader, such as head(1), has exited
			return streamErr
		case renderErr == nil && c.asJSON:
			renderErr = render(renderer.LastFrame(renderer.advanceInterval()))
		case renderErr == nil:
			_, renderErr = fmt.Fprint(stdout, "\n", text.RenderSummary(renderer.Result()))
		}
		return errors.Join(streamErr, renderErr)
	})
}

// framePrinter redraws the screen for each frame if output is a terminal, and otherwise appends each frame.
type framePrinter struct {
	output  io.Writer
	isDrawn bool
}

func (p *framePrinter) printFrame(frame *report.Frame) error {
	size := readTerminalSize(p.output)
	if size == nil {
		_, err := fmt.Fprintln(p.output, text.RenderFrame(frame, 0, 0))
		return err
	}
	output, maxRows := cursorHome, int(size.Row)-1
	if !p.isDrawn {
		output, p.isDrawn = clearScreen+output, true
	}
	lines := strings.Split(strings.TrimSuffix(text.RenderFrame(frame, max(maxRows, 1), int(size.Col)), "\n"), "\n")
	for _, line := range lines[:min(len(lines), maxRows)] {
		output += fmt.Sprintf("%s%.*s\n", clearRight, size.Col, line)
	}
	_, err := io.WriteString(p.output, output+clearBelow)
	return err
}
