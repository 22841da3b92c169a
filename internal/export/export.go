// Package export converts recordings to the formats of other programs, with all recordings on one time axis.
package export

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
)

// An Exporter writes one output from the streams of one or more files.
type Exporter interface {
	// StartStream returns the consumer for file, and ends the previous stream. Files must be passed in the order of
	// [timebase.Open], and the stream must be a replay.
	StartStream(file *timebase.File) event.Consumer
	// Close completes the output.
	Close() error
}

func listHosts(files timebase.Files) []string {
	var hosts []string
	for _, f := range files {
		hosts = append(hosts, f.Node.Hostname)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// formatHostPrefix returns the prefix for the device names of f: its hostname, or "" if all of files are from one node.
func formatHostPrefix(files timebase.Files, f *timebase.File) string {
	if len(listHosts(files)) == 1 {
		return ""
	}
	return f.Node.Hostname + " "
}

// formatRanges returns the texts of ranges, outermost first.
func formatRanges(ranges *event.RangeStack) string {
	texts := slices.Collect(ranges.All())
	slices.Reverse(texts)
	return strings.Join(texts, " > ")
}

func isTimed(c *event.Call) bool { return c.Transfer.Timing != event.TimingUnknown }

// newUndefinedIDError returns the error for an event that refers to id, which is undefined or has expired.
func newUndefinedIDError(file *timebase.File, id any) error {
	return fmt.Errorf("export %s: an event refers to %T %v, which is undefined or has expired", file.Path, id, id)
}
