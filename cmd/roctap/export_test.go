package main

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/export"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/rocpd"
)

// chdirWithRecording changes to a new directory that contains only the recording run.db.
func chdirWithRecording(t *testing.T) {
	t.Helper()
	t.Chdir(t.TempDir())
	w, err := rocpd.Create("run.db")
	if err == nil {
		err = errors.Join(eventtest.GenerateStream(1, 20, w), w.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestExportCreatesOnlyTheOutputFile(t *testing.T) {
	chdirWithRecording(t)
	for arguments, expectedPrefix := range map[string]string{
		"run.db -o out.pb.gz": "\x1f\x8b", "run -o out.pftrace": "\n", "run.db -o out.CSV": "start_ns,",
		"run.db -o out.html": "<!doctype", "run.db -o out.db": "SQLite",
		"run.db --sample-type bytes -o out.folded": "123;[no stack];", "run.db --table kernels -o out.csv": "start_ns,",
		"run.db -f HTML -o out": "<!doctype", "run.db -f csv -o out.db": "start_ns,", "run.db -f rocpd -o out": "SQLite",
	} {
		name := arguments[strings.LastIndexByte(arguments, ' ')+1:]
		stdout, stderr, err := runLine("export " + arguments)
		if err != nil || stdout != "" || !strings.HasPrefix(stderr, "roctap: Lost: ") {
			t.Fatalf("export %s: error %v, stdout %q, stderr %q; expected only a loss line on stderr", arguments, err, stdout, stderr)
		}
		content, _ := os.ReadFile(name)
		info, _ := os.Stat(name)
		if !bytes.HasPrefix(content, []byte(expectedPrefix)) || info.Mode() != 0o600 || !slices.Equal(listFileNames("."), []string{name, "run.db"}) {
			t.Errorf("export %s wrote %.20q with mode %v, in a directory with %q; expected one private file of that format", arguments, content, info.Mode(), listFileNames("."))
		}
		os.Remove(name)
	}
}

func TestExportFiltersToStandardOutput(t *testing.T) {
	chdirWithRecording(t)
	exportRows := func(flags string) [][]string {
		stdout, _, err := runLine("export run.db -f csv -o - " + flags)
		rows, parseErr := csv.NewReader(strings.NewReader(stdout)).ReadAll()
		if err != nil || parseErr != nil {
			t.Fatal(err, parseErr)
		}
		return rows[1:]
	}
	const startColumn, pidColumn = 0, 3
	allRows := exportRows("")
	selectedPID := allRows[len(allRows)-1][pidColumn]
	expected := slices.DeleteFunc(slices.Clone(allRows), func(row []string) bool { return row[pidColumn] != selectedPID || row[startColumn] < "3600020000000" })
	if actual := exportRows("--from 20ms -p " + selectedPID); !slices.EqualFunc(actual, expected, slices.Equal) || len(expected) == 0 || len(expected) == len(allRows) {
		t.Errorf("the filtered export has %d of %d rows, expected %d", len(actual), len(allRows), len(expected))
	}
}

func TestExportFailureLeavesFilesUnchanged(t *testing.T) {
	chdirWithRecording(t)
	originalContent, _ := os.ReadFile("run.db")
	if err := errors.Join(os.Symlink("nowhere", "link.csv"), os.WriteFile("text.db", []byte("no database"), 0o600),
		os.WriteFile("old.db-wal", nil, 0o600), os.WriteFile("half.db", originalContent[:len(originalContent)/2], 0o600)); err != nil {
		t.Fatal(err)
	}
	originalNames := listFileNames(".")
	for arguments, expected := range map[string]string{
		"run.db":                               "requires -o OUT",
		"run.db -o out":                        "cannot infer the format",
		"run.db -f xml -o out":                 `unknown format "xml"`,
		"run.db --table x -o out.csv":          `unknown table "x"`,
		"run.db --table ranges -o out.html":    "--table applies to the format csv",
		"run.db --sample-type x -o out.folded": `no sample type "x"`,
		"run.db -o run.db":                     "run.db exists",
		"run.db -o old.db":                     "old.db-wal exists",
		"run.db -o link.csv":                   "link.csv exists",
		"run.db -o no/out.csv":                 "cannot write no/out.csv: no such file",
		"run.db -f rocpd -o -":                 "cannot be streamed",
		"run.db text.db -o out.csv":            "text.db: not a rocpd file",
		"half.db -o out.html":                  "truncated",
		"absent.db -o out.csv":                 "absent.db",
		"run.db -p 9 -o out.pftrace":           "no process 9", // detected only after the replay
		"run.db --from 1h -o out.db":           "outside the recording",
		"run.db --gpu 7 -o out.html":           "--gpu",
		"run.db --from 1h -f csv -o out":       "outside the recording",
	} {
		if _, _, err := runLine("export " + arguments); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("export %s returned %v, expected an error that contains %q", arguments, err, expected)
		}
	}
	if currentContent, _ := os.ReadFile("run.db"); !bytes.Equal(currentContent, originalContent) || !slices.Equal(listFileNames("."), originalNames) {
		t.Errorf("run.db or its directory changed, expected no change; the directory contains %q", listFileNames("."))
	}
}

func TestExportReadsRocprofFile(t *testing.T) {
	const unreadRegionSQL = `INSERT INTO rocpd_string_x (id, string) VALUES (99, 'hipGetDevice');
		INSERT INTO rocpd_region_x (nid, pid, tid, start, "end", name_id, event_id) VALUES (9, 70, 71, 110, 120, 99, 2)`
	rocprofPath := writeRocprofFile(t, unreadRegionSQL)
	chdirWithRecording(t)
	if err := os.Symlink(rocprofPath, "amd.db"); err != nil {
		t.Fatal(err)
	}
	for _, extension := range []string{"pb.gz", "pftrace", "html", "db"} {
		_, stderr, err := runLine("export amd.db -o out." + extension)
		if err != nil {
			t.Errorf("export to .%s failed: %v", extension, err)
		}
		if expected := "omitted: regions of other functions and CPU samples (1)"; extension == "db" && !strings.Contains(stderr, expected) {
			t.Errorf("export to .db printed %q, expected %q", stderr, expected)
		}
	}
	const row = "\n300,,node9,70,app,71,,hipMemcpy,HtoD,4096,200,measured,330,150,"
	for _, path := range []string{"amd.db", "out.db"} {
		if stdout, _, err := runLine("export -f csv -o - " + path); err != nil || !strings.Contains(stdout, row) {
			t.Errorf("export of %s to CSV: error %v; expected the copy's row in:\n%s", path, err, stdout)
		}
	}
	if _, stderr, err := runLine("export amd.db run.db -o both.html"); err != nil || !strings.Contains(stderr, "amd.db cannot be related") {
		t.Errorf("export of two files: error %v, stderr %q; expected a warning about unrelated clocks", err, stderr)
	}
}

func TestExportStopsOnCancellation(t *testing.T) {
	chdirWithRecording(t)
	files, err := timebase.Open([]string{"run.db"})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	job := exportJob{files: files, options: &replayOptions{}}
	if err := job.replayFiles(ctx, export.NewProfile(io.Discard, files), io.Discard); !errors.Is(err, context.Canceled) {
		t.Errorf("replayFiles returned %v, expected context.Canceled", err)
	}
}

func TestAtomicFileKeepsConcurrentlyCreatedFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	file, err := newAtomicFile(path)
	if err == nil {
		err = file.write(func(io.Writer) error { return os.WriteFile(path, []byte("other process"), 0o600) })
	}
	if err != nil {
		t.Fatal(err)
	}
	err = file.commit()
	if content, _ := os.ReadFile(path); err == nil || string(content) != "other process" {
		t.Errorf("commit returned %v and left %q, expected an error and the other process's content", err, content)
	}
}

func TestProgressLineRequiresTerminal(t *testing.T) {
	emulator, terminal := openPseudoterminal(t)
	var pipeOutput bytes.Buffer
	for _, output := range []io.Writer{terminal, &pipeOutput} {
		p := progressLine{output: output}
		p.update(0.42)
		p.erase()
	}
	terminal.Close()
	terminalOutput, _ := io.ReadAll(emulator) // the read ends with EIO
	if expected := "\rroctap: exporting, 42%" + clearRight + "\r" + clearRight; string(terminalOutput) != expected || pipeOutput.Len() > 0 {
		t.Errorf("progressLine wrote %q to the terminal and %q to the pipe, expected progress on the terminal only", terminalOutput, pipeOutput.String())
	}
}
