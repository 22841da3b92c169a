package dump

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize/english"

	"github.com/roctap/roctap/internal/textfmt"
)

// maxListedNames is the number of thread names in the heading of a stack.
const maxListedNames = 3

// WriteText writes s to w for a terminal: a table of processes, a table of queues, and the stacks.
func (s *Snapshot) WriteText(w io.Writer) error {
	var page strings.Builder
	table := tabwriter.NewWriter(&page, 0, 0, 2, ' ', 0)
	s.writeProcesses(table)
	s.writeQueues(table)
	for i := range s.Stacks {
		stack := &s.Stacks[i]
		writeRow(table)
		writeRow(table, stack.formatHeading())
		for _, frame := range stack.Frames {
			writeRow(table, "", frame.format())
		}
	}
	table.Flush() // a strings.Builder never fails
	_, err := io.WriteString(w, page.String())
	return err
}

// writeRow writes cells, which may come from a target, as one escaped line of table.
func writeRow(table *tabwriter.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = textfmt.EscapeNonPrintable(cell)
	}
	fmt.Fprintln(table, strings.Join(cells, "\t"))
}

func (s *Snapshot) writeProcesses(table *tabwriter.Writer) {
	writeRow(table, "PID", "RANK", "NAME", "THREADS", "STACK", "STATE", "IN")
	for i := range s.Processes {
		process := &s.Processes[i]
		thread := selectRepresentative(process)
		writeRow(table, strconv.Itoa(process.PID), cmp.Or(process.Rank, "-"), process.Name, strconv.Itoa(len(process.Threads)),
			"#"+strconv.Itoa(thread.StackID), thread.State, s.Stacks[thread.StackID-1].formatSummary())
	}
}

// selectRepresentative returns the first thread of process that is in a runtime call, or else its first thread.
func selectRepresentative(process *Process) *Thread {
	index := slices.IndexFunc(process.Threads, func(thread Thread) bool { return thread.Function != "" && !thread.IsRuntimeThread })
	return &process.Threads[max(index, 0)]
}

// formatSummary returns the innermost function of s, and the innermost caller that is Python code or else in another module.
func (s *Stack) formatSummary() string {
	innermost := s.Frames[0]
	index := slices.IndexFunc(s.Frames, func(frame Frame) bool { return frame.IsPython })
	if index < 0 {
		index = slices.IndexFunc(s.Frames, func(frame Frame) bool { return frame.Module != innermost.Module })
	}
	if index <= 0 {
		return innermost.Function
	}
	return innermost.Function + " from " + s.Frames[index].Function
}

// formatHeading returns a line such as "#2  3 threads of ranks 0-1,3: python3 (3 sleeping)".
func (s *Stack) formatHeading() string {
	var ranks []int
	names, countByState := map[string]bool{}, map[string]int{}
	for _, m := range s.members {
		ranks, names[m.thread.Name] = append(ranks, parseRank(m.process.Rank)), true
		countByState[m.thread.State]++
	}
	noun, numbers := "rank", slices.Compact(slices.Sorted(slices.Values(ranks)))
	if numbers[0] < 0 || len(numbers) != len(s.PIDs) { // the ranks do not identify the processes
		noun, numbers = "PID", slices.Sorted(slices.Values(s.PIDs))
	}
	sortedNames := slices.Sorted(maps.Keys(names))
	if len(sortedNames) > maxListedNames {
		sortedNames = append(sortedNames[:maxListedNames], "...")
	}
	var states []string
	for _, state := range slices.Sorted(maps.Keys(countByState)) {
		states = append(states, fmt.Sprint(countByState[state], " ", state))
	}
	threads := english.Plural(s.ThreadCount, "thread", "")
	if s.ThreadCount == 1 {
		threads, states = fmt.Sprint("thread ", s.members[0].thread.TID), []string{s.members[0].thread.State}
	}
	return fmt.Sprintf("#%d  %s of %s %s: %s (%s)", s.ID, threads, english.PluralWord(len(numbers), noun, noun+"s"),
		textfmt.FormatRangeList(numbers), strings.Join(sortedNames, ", "), strings.Join(states, ", "))
}

// format returns the function of f with its source line, or else with its module.
func (f *Frame) format() string {
	switch module := path.Base(f.Module); {
	case f.File != "" && f.Line > 0:
		return fmt.Sprintf("%s (%s:%d)", f.Function, path.Base(f.File), f.Line)
	case f.Module != "" && !strings.HasPrefix(f.Function, module):
		return fmt.Sprintf("%s (%s)", f.Function, module)
	}
	return f.Function
}
