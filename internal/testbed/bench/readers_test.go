package bench

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/internal/testbed/tracetest"
	"github.com/roctap/roctap/rocpd"
)

// sizeRatio is the size of each large input of [BenchmarkReaders] over that of the small one.
const sizeRatio = 10

// A readerInput is a kind of recording.
type readerInput struct {
	name, csvTable string
	// writeRecording returns the path of a new recording whose size is proportional to sizeFactor.
	writeRecording func(sizeFactor int) string
}

func listReaderInputs(b *testing.B) (inputs []readerInput) {
	getGenerator := sync.OnceValue(func() *generator {
		g := startFeatureGenerator(b)
		b.Cleanup(func() { g.stop(b) })
		return g
	})
	for _, f := range listFeatures() {
		inputs = append(inputs, readerInput{f.call.label, f.call.label, func(sizeFactor int) string {
			s := record.start(b, getGenerator())
			getGenerator().runFlood(b, f.call, f.callCount*sizeFactor/sizeRatio)
			s.interrupt(b)
			return s.databasePath
		}})
	}
	return append(inputs,
		readerInput{"llama.cpp", "copies", func(sizeFactor int) string {
			llama := startLlama(b)
			defer llama.Wait(b)
			s := record.start(b, llama.target)
			llama.timeReplies(b, sizeFactor)
			s.interrupt(b)
			return s.databasePath
		}},
		readerInput{"kernels and wall samples", "kernels", func(sizeFactor int) string {
			return writeStream(b, func(writer event.Consumer) error {
				return generateTrainingJob(scaleDuration(time.Duration(sizeFactor)*12*time.Second), writer)
			})
		}},
		readerInput{"random events", "copies", func(sizeFactor int) string {
			return writeStream(b, func(writer event.Consumer) error {
				return eventtest.GenerateStream(1, int(*scaleFlag*float64(100*sizeFactor)), writer)
			})
		}})
}

// writeStream returns the path of a new recording of the stream that generateStream emits.
func writeStream(b *testing.B, generateStream func(event.Consumer) error) string {
	path := filepath.Join(b.TempDir(), "run.db")
	writer, err := rocpd.Create(path)
	testbed.RequireNoError(b, err)
	testbed.RequireNoError(b, generateStream(writer))
	testbed.RequireNoError(b, writer.Close())
	return path
}

// commandUsage is the cost of one run of a command.
type commandUsage struct {
	elapsedTime, cpuTime      time.Duration
	peakRSSBytes, outputBytes int
}

// measureCommand runs roctap with args. It stops view once that has served its flame graph.
func measureCommand(b *testing.B, args ...string) commandUsage {
	cmd, start := tracetest.NewCommand(b, args...), time.Now()
	s := session{Run: tracetest.StartCommand(b, cmd), cmd: cmd}
	waitForPeakRSS := watchMemory(s.PID)
	if args[0] == "view" {
		response, err := http.Get(s.WaitForStdout(b, "http://") + "flamegraph")
		testbed.RequireNoError(b, err)
		defer response.Body.Close()
		if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
			b.Fatalf("GET of the flame graph returned the status %d and the error %v, expected 200 and none", response.StatusCode, err)
		}
		s.Signal(b, syscall.SIGINT)
	}
	s.wait(b)
	return commandUsage{elapsedTime: time.Since(start), cpuTime: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), peakRSSBytes: waitForPeakRSS()}
}

// measureReader runs reader, which is a command or a format of export, on the recording of input at path.
func (input readerInput) measureReader(b *testing.B, reader, path string) commandUsage {
	if reader == "report" || reader == "view" {
		return measureCommand(b, reader, path)
	}
	outputPath := filepath.Join(b.TempDir(), "out")
	defer os.Remove(outputPath) // its writeback would disturb the next command
	args := []string{"export", "-f", reader, "-o", outputPath, path}
	if reader == "csv" {
		args = append(args, "--table", input.csvTable)
	}
	usage := measureCommand(b, args...)
	usage.outputBytes = getFileSize(b, outputPath)
	return usage
}

// measureReplay returns the CPU time in which the library replays the recording at path.
func measureReplay(b *testing.B, path string) time.Duration {
	benchmarkProcess := session{Run: &tracetest.Run{PID: os.Getpid()}}
	startCPUTime := benchmarkProcess.readCPUTime(b)
	testbed.RequireNoError(b, rocpd.Replay(path, event.Tee()))
	return benchmarkProcess.readCPUTime(b) - startCPUTime
}

// formatMaximum formats the highest computeValue among readers with format, and names its reader.
func formatMaximum(readers []string, format string, computeValue func(reader string) float64) (cell string, maxValue float64) {
	reader := slices.MaxFunc(readers, func(a, b string) int { return cmp.Compare(computeValue(a), computeValue(b)) })
	return fmt.Sprintf(format+" (%s)", computeValue(reader), reader), computeValue(reader)
}

// BenchmarkReaders runs report, view and every format of export on a small and a large recording of each feature.
func BenchmarkReaders(b *testing.B) {
	const maxGrowth, maxPageBytes = 1.5 * sizeRatio, 5e6 // the growth allows for the host's noise
	readers := strings.Fields("report view pprof folded perfetto csv html rocpd")
	timeTable := newTable(b, "Readers: CPU time on the large input, as a multiple of the library's replay",
		append([]string{"case", "MB on disk", "replay, ms"}, readers...)...)
	growthTable := newTable(b, fmt.Sprintf("Readers: the worst reader, on inputs whose sizes differ %d times", sizeRatio),
		"case", "ms, small", "ms, large", "growth of CPU time", "target", "MB, small", "MB, large", "target", "MB of HTML", "target")
	for _, input := range listReaderInputs(b) {
		if !isSelected(b, input.name) {
			continue
		}
		smallPath, largePath := input.writeRecording(1), input.writeRecording(sizeRatio)
		replayTime := min(measureReplay(b, largePath), measureReplay(b, largePath))
		cells := []any{input.name, formatMegabytes(getFileSize(b, largePath)), humanize.Comma(replayTime.Milliseconds())}
		smallUsages, largeUsages := map[string]commandUsage{}, map[string]commandUsage{}
		for _, reader := range readers {
			smallUsages[reader], largeUsages[reader] = input.measureReader(b, reader, smallPath), input.measureReader(b, reader, largePath)
			cells = append(cells, fmt.Sprintf("%.1f", float64(largeUsages[reader].cpuTime)/float64(replayTime)))
		}
		timeTable.addRow(cells...)

		smallTime, _ := formatMaximum(readers, "%.0f", func(reader string) float64 { return 1e3 * smallUsages[reader].elapsedTime.Seconds() })
		largeTime, _ := formatMaximum(readers, "%.0f", func(reader string) float64 { return 1e3 * largeUsages[reader].elapsedTime.Seconds() })
		growthCell, growth := formatMaximum(readers, "%.1f", func(reader string) float64 {
			return float64(largeUsages[reader].cpuTime) / float64(smallUsages[reader].cpuTime)
		})
		smallMemory, _ := formatMaximum(readers, "%.0f", func(reader string) float64 { return float64(smallUsages[reader].peakRSSBytes) / 1e6 })
		largeMemory, megabytes := formatMaximum(readers, "%.0f", func(reader string) float64 { return float64(largeUsages[reader].peakRSSBytes) / 1e6 })
		pageBytes := largeUsages["html"].outputBytes
		growthTable.addRow(input.name, smallTime, largeTime, growthCell, formatStatus("linear", growth < maxGrowth),
			smallMemory, largeMemory, formatStatus(formatMegabytes(memoryLimitBytes), 1e6*megabytes < memoryLimitBytes),
			fmt.Sprintf("%.1f", float64(pageBytes)/1e6), formatStatus(formatMegabytes(maxPageBytes), pageBytes < maxPageBytes))
	}
	timeTable.printResults()
	growthTable.printResults()
}
