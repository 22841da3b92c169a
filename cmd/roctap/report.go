package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/text"
	"github.com/roctap/roctap/internal/stream/timebase"
)

type reportCommand struct {
	options   *replayOptions
	baseNames []string
	stepName  string
	maxRows   uint32
	asJSON    bool
}

func newReportCommand() *cobra.Command {
	c := &reportCommand{}
	cmd := &cobra.Command{
		Use:   "report [flags] FILE...",
		Short: "name the bottleneck; summarize kernels, copies and memory",
		Args:  expectArgs(1, math.MaxInt, "the recordings to read, such as PREFIX.db"),
		RunE:  c.run,
	}
	flags := cmd.Flags()
	c.options = addReplayFlags(flags)
	flags.StringArrayVar(&c.baseNames, "base", nil, "compare with this baseline `FILE`; may be repeated")
	flags.StringVar(&c.stepName, "per", "", "with --base, compare per occurrence of `SITE`: a range, a function, FILE:LINE or a kernel")
	flags.VarP(newDecimalValue(&c.maxRows, 10), "rows", "n", "show at most `N` rows of each table; 0 for all")
	flags.BoolVar(&c.asJSON, "json", false, "print the complete report as JSON")
	return cmd
}

func (c *reportCommand) run(cmd *cobra.Command, names []string) error {
	if c.stepName != "" && len(c.baseNames) == 0 {
		return fmt.Errorf("--per %q defines a step for a comparison: also specify --base FILE", c.stepName)
	}
	result, err := readReport(names, c.options)
	if err != nil {
		return err
	}
	if len(c.baseNames) > 0 {
		baseline, err := readReport(c.baseNames, c.options.forBaseline())
		if err != nil {
			return fmt.Errorf("--base: %w", err)
		}
		if err := result.Compare(baseline, strings.Join(c.baseNames, ", "), c.stepName); err != nil {
			return fmt.Errorf("--per: %w", err)
		}
	}
	if c.asJSON {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(result)
	}
	width := 0
	if size := readTerminalSize(cmd.OutOrStdout()); size != nil {
		width = int(size.Col)
	}
	_, err = io.WriteString(cmd.OutOrStdout(), text.RenderWideReport(result, int(c.maxRows), width))
	return err
}

// readReport aggregates the events that options selects in the recordings called names.
func readReport(names []string, options *replayOptions) (*report.Result, error) {
	files, err := timebase.Open(resolveRecordingPaths(names))
	if err != nil {
		return nil, err
	}
	r := report.New()
	if err := replayFiltered(files, options, func(i int) event.Consumer { return r.StartStream(files[i]) }); err != nil {
		return nil, err
	}
	return r.Result(), nil
}
