package main

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roctap/roctap/internal/textfmt"
	"github.com/roctap/roctap/internal/waves"
)

type wavesCommand struct {
	selection       waves.Selection
	outputDirectory string
	tracePath       string
	asJSON          bool
}

func newWavesCommand() *cobra.Command {
	c := &wavesCommand{}
	cmd := &cobra.Command{
		Use:   "waves [flags] DIR",
		Short: "count the waves in each state, from a thread trace of rocprofv3",
		Long: "Shows how many waves were idle, executing, waiting and stalled over time.\n" +
			"DIR is a ui_output_* directory of rocprofv3's thread trace (--att).",
		Args: expectArgs(1, 1, "one ui_output_* directory of rocprofv3 --att"),
		RunE: c.run,
	}
	flags := cmd.Flags()
	flags.Var((*numberList)(&c.selection.Engines), "se", "count only the waves of these shader engines")
	flags.Var((*numberList)(&c.selection.SIMDs), "simd", "count only the waves of these SIMDs")
	flags.StringVarP(&c.outputDirectory, "output", "o", "", "write AMD's wstatesN.json files into the directory `OUT`")
	flags.StringVar(&c.tracePath, "perfetto", "", "write a Perfetto trace to `FILE`")
	flags.BoolVar(&c.asJSON, "json", false, "print the summary as JSON")
	return cmd
}

func (c *wavesCommand) run(cmd *cobra.Command, args []string) error {
	flags, stdout := cmd.Flags(), cmd.OutOrStdout()
	dispatch, err := waves.ReadDispatch(args[0], c.selection)
	if err != nil {
		return err
	}

	files := map[string]func(io.Writer) error{}
	if flags.Changed("perfetto") {
		files[c.tracePath] = dispatch.WritePerfetto
	}
	if flags.Changed("output") {
		states, err := dispatch.EncodeStateFiles()
		owner, ownerErr := lookupSudoUser()
		if err := errors.Join(err, ownerErr); err != nil {
			return err
		}
		if err := owner.runWithFileAccess(func() error { return os.MkdirAll(c.outputDirectory, 0o777) }); err != nil {
			return err
		}
		for name, text := range states {
			files[strings.TrimSuffix(c.outputDirectory, "/")+"/"+name] = func(w io.Writer) error {
				_, err := w.Write(text)
				return err
			}
		}
	}
	if err := writeFiles(files); err != nil {
		return err
	}
	if c.asJSON {
		return json.NewEncoder(stdout).Encode(dispatch.Summarize())
	}
	return dispatch.Summarize().Print(stdout)
}

// writeFiles writes each path in files with its function. It commits no file until all have been written.
func writeFiles(files map[string]func(io.Writer) error) error {
	var writtenFiles []*atomicFile
	for _, path := range slices.Sorted(maps.Keys(files)) {
		file, err := newAtomicFile(path)
		if err != nil {
			return err
		}
		defer file.removeTemp()
		if err := file.write(files[path]); err != nil {
			return err
		}
		writtenFiles = append(writtenFiles, file)
	}
	for _, file := range writtenFiles {
		if err := file.commit(); err != nil {
			return err
		}
	}
	return nil
}

// numberList is a repeatable flag value that accepts numbers and ranges.
type numberList []int

func (l *numberList) Set(text string) error {
	numbers, err := textfmt.ParseRangeList(text)
	if err == nil && len(numbers) == 0 {
		return errors.New("specify numbers such as 0, 1,3 or 0-3")
	}
	*l = append(*l, numbers...)
	return err
}

func (l *numberList) String() string { return textfmt.FormatRangeList(*l) }
func (l *numberList) Type() string   { return "LIST" }
