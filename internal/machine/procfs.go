package machine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
)

// The procfs library opens files by path, and a PID can be reused between two polls. These functions read through
// an open directory or file instead.

// clockTick is the unit of times in /proc, USER_HZ, which is fixed on x86-64.
const clockTick = 10 * time.Millisecond

// procStat holds the totals in /proc/PID/stat, over all threads, including exited ones.
type procStat struct {
	faultCount           uint64 // minor and major
	userTime, kernelTime time.Duration
}

// procStatus holds fields of a status file. The memory sizes are the process's, in bytes, and are unknown for an
// exiting task. The other fields are one thread's.
type procStatus struct {
	residentBytes, virtualBytes, peakBytes event.Maybe[float64]
	switchCount                            uint64 // voluntary and involuntary
	affinity                               string
}

// rereadFile returns the result of parse for the current content of file, which stays open because opening costs more than reading.
func rereadFile[T any](file *os.File, buffer *bytes.Buffer, parse func(string) (T, error)) (result T, _ error) {
	buffer.Reset()
	if _, err := buffer.ReadFrom(io.NewSectionReader(file, 0, math.MaxInt64)); err != nil {
		return result, err
	}
	return parse(buffer.String())
}

func parseStat(content string) (procStat, error) {
	// Field 2 is the name, in parentheses, and may contain any character. Fields are numbered as in proc_pid_stat(5).
	const state, minorFaults, majorFaults, userTime, kernelTime = 3, 10, 12, 14, 15
	fields := strings.Fields(content[strings.LastIndexByte(content, ')')+1:])
	if len(fields) <= kernelTime-state {
		return procStat{}, fmt.Errorf("parse stat: got %d fields after the name, expected at least %d", len(fields), kernelTime-state+1)
	}
	var parseErr error
	parseField := func(number int) uint64 {
		n, err := strconv.ParseUint(fields[number-state], 10, 64)
		parseErr = errors.Join(parseErr, err)
		return n
	}
	s := procStat{
		faultCount: parseField(minorFaults) + parseField(majorFaults),
		userTime:   time.Duration(parseField(userTime)) * clockTick,
		kernelTime: time.Duration(parseField(kernelTime)) * clockTick,
	}
	return s, parseErr
}

func readStatus(dir *os.Root, name string) (procStatus, error) {
	content, err := dir.ReadFile(name)
	if err != nil {
		return procStatus{}, err
	}
	return parseStatus(string(content))
}

// parseStatus parses text, the content of a status file. Splitting it into lines is safe, because the kernel escapes
// newlines in the task's name.
func parseStatus(text string) (procStatus, error) {
	var parseErr error
	parseNumber := func(value string) uint64 {
		n, err := strconv.ParseUint(strings.Trim(value, " \t\nkB"), 10, 64)
		parseErr = errors.Join(parseErr, err)
		return n
	}
	parseSize := func(value string) event.Maybe[float64] { return event.Known(float64(parseNumber(value)) * 1024) }
	var s procStatus
	for line := range strings.Lines(text) {
		switch key, value, _ := strings.Cut(line, ":"); key {
		case "VmRSS":
			s.residentBytes = parseSize(value)
		case "VmSize":
			s.virtualBytes = parseSize(value)
		case "VmHWM":
			s.peakBytes = parseSize(value)
		case "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches":
			s.switchCount += parseNumber(value)
		case "Cpus_allowed_list":
			s.affinity = strings.Clone(strings.TrimSpace(value))
		}
	}
	return s, parseErr
}

func listThreads(dir *os.Root) ([]string, error) {
	tasks, err := dir.Open("task")
	if err != nil {
		return nil, err
	}
	defer tasks.Close()
	return tasks.Readdirnames(0)
}
