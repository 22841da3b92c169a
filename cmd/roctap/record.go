package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report/text"
	"github.com/roctap/roctap/tracer"
)

type recordCommand struct {
	session *session
	output  string
	maxSize byteSize
	asJSON  bool
}

func newRecordCommand() *cobra.Command {
	c := &recordCommand{maxSize: defaultSizeLimit}
	cmd := &cobra.Command{
		Use:   "record [flags] (" + targetsUsage + ")",
		Short: "trace processes into a rocpd database and a pprof profile",
		RunE:  c.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&c.output, "output", "o", "",
		"write `PREFIX`.db and PREFIX.pb.gz; it may contain {host}, {pid}, {job} and {rank} (default: roctap-DATE-TIME)")
	c.session = newSession(flags)
	c.session.addStoreArgumentsFlag(flags)
	c.session.addMaxOverheadFlag(flags, 0)
	flags.Var(&c.maxSize, "max-size", "stop recording before the database exceeds this size")
	flags.BoolVar(&c.asJSON, "json", false, "print the summary as JSON")
	return cmd
}

func (c *recordCommand) run(cmd *cobra.Command, _ []string) error {
	session, stdout, stderr := c.session, cmd.OutOrStdout(), cmd.ErrOrStderr()
	if err := session.configure(cmd, false); err != nil {
		return err
	}
	prefix, err := resolveOutputPrefix(c.output)
	if err != nil {
		return err
	}
	writer, err := newRecordingWriter(prefix, stderr)
	if err != nil {
		return err
	}
	defer writer.removeIfUnused()
	session.config.Prepare = writer.createDatabase

	totals, eraseStatus := newStatusLine(stderr, session.child != nil)
	limiter := &sizeLimiter{downstream: event.Tee(writer, totals), maxSize: int64(c.maxSize), readDiskUsage: writer.readDiskUsage, stop: func(reason string) {
		printNotice(stderr, reason)
		session.stop()
	}}
	return session.trace(event.Tee(newNoticePrinter(stderr), limiter), stderr, func(streamErr error) error {
		eraseStatus()
		if errors.Is(streamErr, tracer.ErrNoROCm) {
			streamErr = fmt.Errorf("%w: unless a notice gives the cause, check that the target is the process that uses the GPU, "+
				"or its ancestor, or use -a; a runtime that is linked statically cannot be traced", streamErr)
		}
		streamErr = writer.close(streamErr)
		if c.asJSON {
			writer.printSummary(stderr)
			return errors.Join(streamErr, json.NewEncoder(stdout).Encode(totals.Result()))
		}
		fmt.Fprint(stdout, text.RenderSummary(totals.Result()))
		writer.printSummary(stdout)
		return streamErr
	})
}

// newNoticePrinter returns a consumer that prints the first notices to stderr as they arrive, so that the user
// is notified of an untraced process before the recording ends. It always prints a notice that the recording is truncated.
func newNoticePrinter(stderr io.Writer) event.Consumer {
	remainingCount := 10
	return event.ConsumerFunc(func(batch *event.Batch) error {
		for _, notice := range batch.Notices {
			if remainingCount > 0 || notice.Kind == event.NoticeTruncated {
				printNotice(stderr, notice.Text)
				remainingCount--
			}
		}
		return nil
	})
}
