package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
)

func TestReportAlignsClocksOf64Nodes(t *testing.T) {
	dir := t.TempDir()
	var paths []string
	for rank := 63; rank >= 0; rank-- {
		paths = append(paths, writeUploads(t, dir, rank, 1500))
	}
	fullReport := runJSONReport(t, paths...)
	if fullReport.Total.Copies != 64*1500 || fullReport.Duration != 64500*time.Millisecond || fullReport.Recordings[63].Offset != 63*time.Second ||
		len(fullReport.Groups["host"]) != 64 || fullReport.Groups["rank"][10].Name != "10" || len(fullReport.Sites) != 1 || len(fullReport.GPUs) != 128 {
		t.Errorf("the report has the total %+v over %v and the ranks %+v, expected 64 hosts, 128 GPUs and one site", fullReport.Total, fullReport.Duration, fullReport.Groups["rank"])
	}
	if lineCount := strings.Count(runTextReport(t, paths...), "\n"); lineCount > 120 {
		t.Errorf("the report has %d lines, expected at most 120", lineCount)
	}

	// This one-second range contains the last third of rank 9 and the first two thirds of rank 10.
	for _, startArgument := range []string{"10", "2026-01-02T03:04:15Z"} {
		rangeReport := runJSONReport(t, paths[63], paths[54], paths[53], paths[0], "--from", startArgument, "--to", "11s")
		if rangeReport.Total.Copies != 1500 || len(rangeReport.Processes) != 2 || rangeReport.Duration.Round(time.Millisecond) != time.Second || len(rangeReport.Recordings) != 2 {
			t.Errorf("report --from %s has %+v of %d processes in %v and %d recordings, expected 1500 copies of 2 processes in 1s and 2 recordings", startArgument, rangeReport.Total, len(rangeReport.Processes), rangeReport.Duration, len(rangeReport.Recordings))
		}
	}
}

func TestReportAcceptsInputVariants(t *testing.T) {
	path := writeUploads(t, t.TempDir(), 0, 100)
	prefix := strings.TrimSuffix(path, ".db")
	if err := errors.Join(os.WriteFile(prefix, []byte("the program"), 0o600), os.WriteFile(path+"-wal", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	for expected, commands := range map[uint64][][]string{
		100: {{prefix}, {prefix + "."}, {path, path + "-wal"}, {prefix + ".pb.gz"}, {path, path, prefix}, {path, "--gpu", "0", "--gpu", "1"}, {"-p", " 1000\n", path}},
		50:  {{path, "--gpu", "GPU 1"}, {path, "--gpu", "05:00.0"}, {path, "--from", ".05"}, {path, "--to", "50 ms"}},
	} {
		for _, args := range commands {
			if actual := runJSONReport(t, args...).Total.Copies; actual != expected {
				t.Errorf("report %q has %d copies, expected %d", args, actual, expected)
			}
		}
	}
	if reportText := runTextReport(t, path, "--base", path); !strings.Contains(reportText, "No rate differs") {
		t.Errorf("report --base of the same file printed the following, expected no changed rate:\n%s", reportText)
	}
}

func TestReportRejectsInvalidInput(t *testing.T) {
	dir := t.TempDir()
	path, textPath, truncatedPath := writeUploads(t, dir, 0, 100), filepath.Join(dir, "notes.txt"), filepath.Join(dir, "half.db")
	content, err := os.ReadFile(path)
	if err := errors.Join(err, os.WriteFile(textPath, []byte("some notes"), 0o600), os.WriteFile(truncatedPath, content[:len(content)/2], 0o600)); err != nil {
		t.Fatal(err)
	}
	for expected, args := range map[string][]string{
		"such as PREFIX.db":                       nil,
		"absent.db: no such file":                 {path, filepath.Join(dir, "absent.db")},
		"notes.txt: not a rocpd file":             {textPath},
		"truncated":                               {truncatedPath},
		"--base: ":                                {path, "--base", textPath},
		"no process 5; it has 1000":               {path, "--pid", "5"},
		"invalid argument":                        {path, "--rows", "18446744073709551615"},
		"also specify --base":                     {path, "--per", "step"},
		`no range, call site or kernel "missing"`: {path, "--base", path, "--per", "missing"},
		"no GPU 2":                                {path, "--gpu", "2"},
		"lasts 100ms":                             {path, "--from", "5"},
	} {
		if err := run(append([]string{"report"}, args...), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("report %q returned %v, expected %q", args, err, expected)
		}
	}
}

func TestReportReadsRocprofFile(t *testing.T) {
	reportText := runTextReport(t, writeRocprofFile(t, ""))
	for _, expected := range []string{"on node9 for 800 ns\n", "host → GPU 0", "27.3 GB/s", "another tool wrote this file"} {
		if !strings.Contains(reportText, expected) {
			t.Errorf("the report does not contain %q:\n%s", expected, reportText)
		}
	}
}

func TestReportPreservesOffsetBetweenRocprofFiles(t *testing.T) {
	firstPath, secondPath := writeRocprofFile(t, ""), writeRocprofFile(t, `UPDATE rocpd_sample_x SET timestamp = timestamp + 5000;
		UPDATE rocpd_region_x SET start = start + 5000, "end" = "end" + 5000;
		UPDATE rocpd_memory_copy_x SET start = start + 5000, "end" = "end" + 5000`)
	if mergedReport := runJSONReport(t, secondPath, firstPath); mergedReport.Duration != 1600 || mergedReport.Recordings[1].Offset != 5000 {
		t.Errorf("the merged report has the duration %v and the recordings %+v, expected 1600 ns and an offset of 5000 ns", mergedReport.Duration, mergedReport.Recordings)
	}
	if filteredReport := runJSONReport(t, secondPath, firstPath, "--from", "4us"); filteredReport.Duration != 800 || filteredReport.Total.Copies != 1 {
		t.Errorf("--from 4us selects %v with %d copies, expected 800ns and 1", filteredReport.Duration, filteredReport.Total.Copies)
	}
}

// BenchmarkReport runs the command on 5,000,000 and on 500,000 copies. It requires 2 GB of temporary space.
// The targets are under 10 s on two cores, under 200 MB, and a CPU time ratio of about 10.
func BenchmarkReport(b *testing.B) {
	roctap := testbed.BuildRoctap(b)
	smallPath, largePath := writeUploads(b, b.TempDir(), 0, 500_000), writeUploads(b, b.TempDir(), 0, 5_000_000)
	measureReport := func(path string) (cpu time.Duration, peakBytes int64) {
		cmd := exec.Command(roctap, "report", path)
		if err := cmd.Run(); err != nil {
			b.Fatal(err)
		}
		state := cmd.ProcessState
		return state.UserTime() + state.SystemTime(), state.SysUsage().(*syscall.Rusage).Maxrss << 10
	}
	for b.Loop() {
		smallTime, _ := measureReport(smallPath)
		start := time.Now()
		largeTime, peakBytes := measureReport(largePath)
		b.ReportMetric(time.Since(start).Seconds(), "wall-s")
		b.ReportMetric(largeTime.Seconds(), "cpu-s")
		b.ReportMetric(float64(peakBytes)/1e6, "peak-MB")
		b.ReportMetric(largeTime.Seconds()/smallTime.Seconds(), "cpu-ratio")
	}
}
