package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/pprof/profile"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/export"
	"github.com/roctap/roctap/internal/stream/timebase"
)

const (
	exportFormatNames = "pprof, folded, perfetto, csv, html or rocpd"
	csvTableNames     = "copies, kernels, allocations, collectives or ranges"
)

// exportFormat describes an output format of the export command.
type exportFormat struct {
	name       string
	extensions []string
	isBinary   bool
	flagNames  []string // the flags that apply only to this format
	// newExporter is nil for rocpd, which can only be written to a file.
	newExporter func(io.Writer, timebase.Files) export.Exporter
}

func (c *exportCommand) listFormats(table export.CSVTable) []exportFormat {
	newFolded := func(w io.Writer, files timebase.Files) export.Exporter {
		return export.NewProfileFunc(files, func(p *profile.Profile) error {
			if err := export.PrepareFlameGraph(p, c.flameGraph); err != nil {
				return err
			}
			return export.WriteFoldedStacks(w, p)
		})
	}
	newCSV := func(w io.Writer, _ timebase.Files) export.Exporter { return export.NewCSV(w, table) }
	return []exportFormat{
		{"pprof", []string{".pb.gz", ".pprof", ".prof"}, true, nil, export.NewProfile},
		{"folded", []string{".folded", ".collapsed"}, false, []string{"sample-type", "all-frames"}, newFolded},
		{"perfetto", []string{".pftrace", ".perfetto-trace", ".perfetto"}, true, nil, export.NewPerfetto},
		{"csv", []string{".csv"}, false, []string{"table"}, newCSV},
		{"html", []string{".html", ".htm"}, false, nil, export.NewHTML},
		{"rocpd", []string{".db", ".rocpd"}, true, nil, nil},
	}
}

// configureFormat returns the format that flags select, and checks that they all apply to it.
func (c *exportCommand) configureFormat(flags *pflag.FlagSet) (exportFormat, error) {
	tables := export.ListCSVTables()
	tableIndex := slices.IndexFunc(tables, func(table export.CSVTable) bool { return strings.EqualFold(table.Name, c.tableName) })
	if tableIndex < 0 {
		return exportFormat{}, fmt.Errorf("unknown table %q: specify --table %s", c.tableName, csvTableNames)
	}
	formats := c.listFormats(tables[tableIndex])
	selectedFormat, err := selectFormat(formats, c.formatName, c.output)
	for _, format := range formats {
		if i := slices.IndexFunc(format.flagNames, flags.Changed); err == nil && i >= 0 && format.name != selectedFormat.name {
			err = fmt.Errorf("--%s applies to the format %s, not to %s", format.flagNames[i], format.name, selectedFormat.name)
		}
	}
	return selectedFormat, err
}

// selectFormat returns the one of formats that is called name or, if name is empty, that has the extension of the path output.
func selectFormat(formats []exportFormat, name, output string) (exportFormat, error) {
	name = strings.ToLower(strings.TrimSpace(name))
	isOutputExtension := func(extension string) bool { return strings.HasSuffix(strings.ToLower(output), extension) }
	for _, format := range formats {
		matchesName := name == format.name || slices.Contains(format.extensions, "."+name)
		if matchesName || name == "" && slices.ContainsFunc(format.extensions, isOutputExtension) {
			return format, nil
		}
	}
	if name == "" {
		return exportFormat{}, fmt.Errorf("cannot infer the format from the extension of %q\nspecify -f %s", output, exportFormatNames)
	}
	return exportFormat{}, fmt.Errorf("unknown format %q: specify -f %s", name, exportFormatNames)
}

type exportCommand struct {
	formatName string
	output     string
	tableName  string
	flameGraph export.FlameGraphOptions
	options    *replayOptions
}

func newExportCommand() *cobra.Command {
	c := &exportCommand{}
	cmd := &cobra.Command{
		Use:   "export [flags] FILE... -o OUT",
		Short: "convert recordings to Perfetto, HTML, CSV, pprof and other formats",
		Long:  "Converts recordings, or rocpd files of AMD's tools.\nMultiple inputs are aligned on one time base.",
		Args:  expectArgs(1, math.MaxInt, "the recordings to read: roctap export run.db -o run.html"),
		RunE:  c.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&c.formatName, "format", "f", "", "the `FORMAT`: "+exportFormatNames+" (default: from OUT's extension)")
	flags.StringVarP(&c.output, "output", "o", "", "write the new file `OUT`, or with - to standard output")
	flags.StringVar(&c.tableName, "table", "copies", "the `ROWS` of a CSV file: "+csvTableNames)
	addFlameGraphFlags(flags, &c.flameGraph)
	c.options = addReplayFlags(flags)
	return cmd
}

func (c *exportCommand) run(cmd *cobra.Command, names []string) error {
	if c.output == "" {
		return errors.New("export requires -o OUT: roctap export run.db -o run.html")
	}
	format, err := c.configureFormat(cmd.Flags())
	if err != nil {
		return err
	}
	files, err := timebase.Open(resolveRecordingPaths(names))
	if err != nil {
		return err
	}
	job := &exportJob{format: format, files: files, options: c.options, stderr: cmd.ErrOrStderr()}
	if c.output == "-" || c.output == "/dev/stdout" {
		err = job.writeToStdout(cmd.OutOrStdout())
	} else {
		err = job.writeToFile(c.output)
	}
	if err == nil {
		job.printWarnings()
	}
	return err
}

// exportJob is one conversion of files to format, with the losses and gaps that affect the output.
type exportJob struct {
	format    exportFormat
	files     timebase.Files
	options   *replayOptions
	stderr    io.Writer
	omissions []string
}

func (j *exportJob) writeToStdout(stdout io.Writer) error {
	progressOutput := j.stderr
	switch isTerminal := readTerminalSize(stdout) != nil; {
	case j.format.newExporter == nil:
		return errors.New("a rocpd database cannot be streamed: specify a file with -o")
	case isTerminal && j.format.isBinary:
		return fmt.Errorf("%s is binary: redirect the output, or specify a file with -o", j.format.name)
	case isTerminal:
		progressOutput = io.Discard
	}
	return j.replayFiles(context.Background(), j.format.newExporter(stdout, j.files), progressOutput)
}

func (j *exportJob) writeToFile(path string) error {
	stopSignals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores SIGHUP
		stopSignals = append(stopSignals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
	defer stop()
	context.AfterFunc(ctx, stop) // restores the default action, so a second signal terminates even a long sort
	// SQLite would apply a stale write-ahead log of an earlier database to the new one.
	if _, err := os.Lstat(path + "-wal"); err == nil && j.format.newExporter == nil {
		return newFileExistsError(path + "-wal")
	}
	outputFile, err := newAtomicFile(path)
	if err != nil {
		return err
	}
	defer outputFile.removeTemp()
	runExporter := func(exporter export.Exporter) error { return j.replayFiles(ctx, exporter, j.stderr) }
	if j.format.newExporter != nil {
		err = outputFile.write(func(w io.Writer) error { return runExporter(j.format.newExporter(w, j.files)) })
	} else {
		var database export.Exporter
		if err = outputFile.owner.runWithFileAccess(func() (err error) {
			database, err = export.NewDatabase(outputFile.tempPath, j.files)
			return err
		}); err == nil {
			err = runExporter(database)
		}
	}
	if err != nil {
		return err
	}
	return outputFile.commit()
}

// replayFiles replays j.files into exporter until ctx is canceled, and shows progress if progressOutput is a terminal.
func (j *exportJob) replayFiles(ctx context.Context, exporter export.Exporter, progressOutput io.Writer) error {
	progress := &progressLine{output: progressOutput, lastUpdate: time.Now()}
	defer progress.erase()
	omissions := export.NewOmissions()
	err := replayFiltered(j.files, j.options, func(i int) event.Consumer {
		return event.Tee(exporter.StartStream(j.files[i]), omissions.StartStream(j.files[i]), event.ConsumerFunc(func(batch *event.Batch) error {
			progress.update(j.files.EstimateProgress(i, batch.Watermark))
			for _, notice := range batch.Notices {
				if notice.Kind == event.NoticeUnreadRows && j.format.newExporter == nil {
					j.omissions = append(j.omissions, j.files[i].Path+": "+notice.Text)
				}
			}
			return context.Cause(ctx)
		}))
	})
	if err != nil {
		return err
	}
	j.omissions = append(j.omissions, omissions.ListLines()...)
	return exporter.Close()
}

func (j *exportJob) printWarnings() {
	for _, warning := range j.files.Warnings() {
		printNotice(j.stderr, warning)
	}
	for _, line := range j.omissions {
		printNotice(j.stderr, line)
	}
}
