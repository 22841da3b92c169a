// Package bench measures the overhead of roctap and of reference tracers in the same run, and prints each result with
// its target. `make bench ONLY=NAME` selects a benchmark.
package bench

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

var (
	rowFlag    = flag.String("row", "", "measure the cases whose names match this regular `expression`")
	roundsFlag = flag.Int("rounds", 3, "number of rounds per tracer; the tables report the median")
	phaseFlag  = flag.Duration("phase", 300*time.Millisecond, "measurement duration per tracer and round")
	scaleFlag  = flag.Float64("scale", 1, "multiply the number of copies in bursts and sustained runs")
)

func isSelected(b *testing.B, name string) bool {
	match, err := regexp.MatchString(*rowFlag, name)
	testbed.RequireNoError(b, err)
	return match
}

// A table holds the results of one benchmark. A missed target is printed, and does not fail the benchmark.
type table struct {
	b           *testing.B
	title       string
	rows, notes []string
	totals      map[[2]string]eventCount // by case and metric
}

func newTable(b *testing.B, title string, columns ...string) *table {
	if *roundsFlag < 1 {
		b.Fatal("-rounds must be at least 1")
	}
	b.ReportMetric(0, "ns/op") // a benchmark's total duration is meaningless
	return &table{b: b, title: title, rows: []string{strings.Join(columns, "\t")}, totals: map[[2]string]eventCount{}}
}

func (t *table) addRow(cells ...any) {
	t.rows = append(t.rows, fmt.Sprintf("%v"+strings.Repeat("\t%v", len(cells)-1), cells...))
}

func (t *table) addNote(note string) { t.notes = append(t.notes, note) }

// addCounts accumulates counts for the case name. It fails the benchmark if the tracer recorded none of the first
// count.
func (t *table) addCounts(name string, counts []eventCount) {
	for i, c := range counts {
		if i == 0 && c.recordedCount == 0 && c.expectedCount > 0 {
			t.b.Fatalf("%s recorded none of %d %s", name, c.expectedCount, c.metric)
		}
		sum := t.totals[[2]string{name, c.metric}]
		t.totals[[2]string{name, c.metric}] = eventCount{c.metric, sum.recordedCount + c.recordedCount, sum.expectedCount + c.expectedCount}
	}
}

func (t *table) printResults() {
	if len(t.rows) == 1 {
		return
	}
	var inexactNotes []string
	for key, c := range t.totals {
		if c.recordedCount != c.expectedCount {
			inexactNotes = append(inexactNotes, fmt.Sprintf("INEXACT: %s recorded %d of %d %s.", key[0], c.recordedCount, c.expectedCount, c.metric))
		}
	}
	slices.Sort(inexactNotes)

	fmt.Printf("\n%s\n%s\n\n", t.title, describeMachine(t.b))
	columns := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, strings.Join(slices.Concat(t.rows, []string{""}, t.notes, inexactNotes), "\n"))
	testbed.RequireNoError(t.b, columns.Flush())
}

func formatStatus(target any, isTargetMet bool) string {
	if isTargetMet {
		return fmt.Sprint(target, ": met")
	}
	return fmt.Sprint(target, ": MISSED")
}

func describeMachine(b *testing.B) string {
	var systemInfo unix.Utsname
	testbed.RequireNoError(b, unix.Uname(&systemInfo))
	proc, err := procfs.NewDefaultFS()
	testbed.RequireNoError(b, err)
	cpus, err := proc.CPUInfo()
	testbed.RequireNoError(b, err)
	// A virtual machine's model name may hide the generation, on which the ratios to bpftrace depend.
	return fmt.Sprintf("Linux %s, %s (family %s, model %s), %d CPUs, simulated GPU",
		unix.ByteSliceToString(systemInfo.Release[:]), cpus[0].ModelName, cpus[0].CPUFamily, cpus[0].Model, runtime.NumCPU())
}

func computeMedian(values []float64) float64 {
	sortedValues := slices.Sorted(slices.Values(values))
	return (sortedValues[(len(sortedValues)-1)/2] + sortedValues[len(sortedValues)/2]) / 2
}

func TestMedianIgnoresOutliers(t *testing.T) {
	for _, values := range [][]float64{{5}, {900, 5, 1}, {6, 900, -70, 4}} {
		if got := computeMedian(values); got != 5 {
			t.Errorf("computeMedian(%v) = %v, expected 5", values, got)
		}
	}
}
