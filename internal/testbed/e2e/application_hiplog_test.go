package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// hipOperation is the part of a copy or a fill that both HIP's log and a recording contain.
type hipOperation struct {
	Function                string
	Dst, Src, Bytes, Stream uint64
	Direction               event.Direction // unknown for a fill
}

// hipActivity holds the HIP calls of a single-threaded program.
type hipActivity struct {
	Operations []hipOperation // in call order
	CallCounts map[string]int // of waits and graph launches, by function
}

// hipLog is the API log that HIP writes for one process.
type hipLog struct{ directory string }

// newOption returns the workload option that makes HIP write the log. HIP flushes each line.
func (l hipLog) newOption() testbed.Option {
	return testbed.WithEnv("AMD_LOG_LEVEL=3", "AMD_LOG_LEVEL_FILE="+filepath.Join(l.directory, "hip"))
}

// readText returns the text that HIP has logged so far.
func (l hipLog) readText(t *testing.T) string {
	t.Helper()
	files := testbed.Must(os.ReadDir(l.directory)) // HIP appends the PID to the name
	if len(files) != 1 {
		t.Fatalf("%s has %d log files, expected 1", l.directory, len(files))
	}
	return string(testbed.Must(os.ReadFile(filepath.Join(l.directory, files[0].Name()))))
}

// parseHIPLog returns the calls in logText, which has a line such as "hipMemset ( 0x7f00, 0, 64 )" for each.
func parseHIPLog(t *testing.T, logText string) hipActivity {
	t.Helper()
	directions := map[string]event.Direction{
		"hipMemcpyHostToDevice":   event.HostToDevice,
		"hipMemcpyDeviceToHost":   event.DeviceToHost,
		"hipMemcpyDeviceToDevice": event.DeviceToDevice,
	}
	activity := hipActivity{CallCounts: map[string]int{}}
	for _, match := range regexp.MustCompile(`\b(hip\w+) \( (.*) \)`).FindAllStringSubmatch(logText, -1) {
		function, arguments := match[1], strings.Split(match[2], ", ")
		parseArgument := func(index int) uint64 {
			argument := strings.Replace(strings.TrimPrefix(arguments[index], "stream:"), "<null>", "0", 1)
			value, err := strconv.ParseUint(argument, 0, 64)
			if err != nil {
				t.Fatalf("parse argument %d of %q: %v", index, match[0], err)
			}
			return value
		}
		var operation hipOperation
		switch {
		case function == "hipMemcpyAsync":
			operation = hipOperation{Src: parseArgument(1), Bytes: parseArgument(2), Direction: directions[arguments[3]]}
		case function == "hipMemcpyPeerAsync":
			operation = hipOperation{Src: parseArgument(2), Bytes: parseArgument(4), Direction: event.DeviceToDevice}
		case function == "hipMemsetAsync":
			operation = hipOperation{Bytes: parseArgument(2)}
		case strings.HasPrefix(function, "hipMemcpy") || strings.HasPrefix(function, "hipMemset"):
			t.Fatalf("parseHIPLog has no case for %q", match[0])
		case strings.HasSuffix(function, "Synchronize") || function == "hipGraphLaunch":
			activity.CallCounts[function]++
			continue
		default:
			continue
		}
		operation.Function, operation.Dst, operation.Stream = function, parseArgument(0), parseArgument(len(arguments)-1)
		activity.Operations = append(activity.Operations, operation)
	}
	return activity
}
