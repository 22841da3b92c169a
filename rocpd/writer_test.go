package rocpd

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

// readDirectory returns the contents of every file in the parent directory of path, by name.
func readDirectory(t *testing.T, path string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	testbed.RequireNoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		content, _ := os.ReadFile(filepath.Join(filepath.Dir(path), entry.Name())) // fails for a dangling symlink
		files[entry.Name()] = string(content)
	}
	return files
}

func requireError(t *testing.T, err error, expectedText string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expectedText) {
		t.Fatalf("the error is %v, expected one that contains %q", err, expectedText)
	}
}

// requireUnclosed checks that the recording at path replays as live, followed by unclosedNotice.
func requireUnclosed(t *testing.T, path string, writtenEvents *eventtest.Collector) {
	t.Helper()
	expected := *writtenEvents
	expected.Notices = append(slices.Clone(writtenEvents.Notices), event.Notice{Time: writtenEvents.Watermark, Text: unclosedNotice, Kind: event.NoticeTruncated})
	requireSameStream(t, &expected, replayChecked(t, path))
}

func TestRecordingPassesRocpdChecker(t *testing.T) {
	path, _ := writeRecording(t, 3, 80)
	if output, err := exec.CommandContext(t.Context(), testbed.RequireSharedPath(t, "tools/check-rocpd"), path).CombinedOutput(); err != nil {
		t.Errorf("check-rocpd failed with %v, expected success:\n%s", err, output)
	}
}

func TestWriterFilesArePrivateAndMergedOnClose(t *testing.T) {
	writer, path := createWriter(t)
	writtenEvents := writeGeneratedStream(t, writer, 7, 10)
	var size int64
	for _, suffix := range []string{"", walSuffix, shmSuffix} {
		info, err := os.Stat(path + suffix)
		testbed.RequireNoError(t, err)
		if size += info.Size(); info.Mode() != 0o600 {
			t.Errorf("%s has mode %v, expected 0600", info.Name(), info.Mode())
		}
	}
	if writer.Size() != size {
		t.Errorf("Size is %d, expected %d", writer.Size(), size)
	}
	requireUnclosed(t, path, writtenEvents)
	testbed.RequireNoError(t, writer.Close())
	const fileFormatOffset, rollbackJournal = 18, 1
	if files := readDirectory(t, path); len(files) != 1 || files[filepath.Base(path)][fileFormatOffset] != rollbackJournal {
		t.Errorf("%d files remain, expected one that is not in WAL mode", len(files))
	}
	if err := writer.Consume(&event.Batch{}); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("Consume after Close returned %v, expected fs.ErrClosed", err)
	}
}

func TestCreatePreservesExistingFiles(t *testing.T) {
	for _, suffix := range []string{"", walSuffix, shmSuffix} {
		for name, createFile := range map[string]func(string) error{
			"file":    func(path string) error { return os.WriteFile(path, []byte("existing"), 0o600) },
			"symlink": func(path string) error { return os.Symlink("missing", path) },
		} {
			path := filepath.Join(t.TempDir(), "run.db")
			testbed.RequireNoError(t, createFile(path+suffix))
			originalFiles := readDirectory(t, path)
			if _, err := Create(path); !errors.Is(err, fs.ErrExist) || !maps.Equal(originalFiles, readDirectory(t, path)) {
				t.Errorf("Create with a %s at run.db%s returned %v and left %q, expected fs.ErrExist and no change", name, suffix, err, readDirectory(t, path))
			}
		}
	}
}

func TestCreateInSymlinkedDirectory(t *testing.T) {
	t.Chdir(t.TempDir())
	testbed.RequireNoError(t, os.Symlink(t.TempDir(), "scratch"))
	writer, err := Create("scratch/run.db")
	testbed.RequireNoError(t, err)
	writtenEvents := writeGeneratedStream(t, writer, 1, 3)
	testbed.RequireNoError(t, writer.Close())
	requireSameStream(t, writtenEvents, replayChecked(t, "scratch/run.db"))
}

func TestCloseWithConcurrentReader(t *testing.T) {
	writer, path := createWriter(t)
	writtenEvents := writeGeneratedStream(t, writer, 1, 5)
	reader, err := sqlite3.OpenFlags(path, sqlite3.OPEN_READONLY)
	testbed.RequireNoError(t, err)
	defer reader.Close()
	testbed.RequireNoError(t, reader.Exec("BEGIN; SELECT count(*) FROM regions"))
	testbed.RequireNoError(t, writer.Close())
	requireSameStream(t, writtenEvents, replayChecked(t, path))
}

// TestMain also runs as the child process of TestReplayAfterWriterIsKilled.
func TestMain(m *testing.M) {
	if path := os.Getenv("ROCPD_TEST_WRITE"); path != "" {
		fmt.Println(writeUntilKilled(path))
		os.Exit(1)
	}
	m.Run()
}

func writeUntilKilled(path string) error {
	writer, err := Create(path)
	if err != nil {
		return err
	}
	err = eventtest.GenerateStream(1, 30, writer)
	writer.lastCommitTime = time.Now().Add(-commitInterval) // makes the next Consume commit
	fmt.Println(errors.Join(err, writer.Consume(&event.Batch{})))
	_, err = io.ReadAll(os.Stdin)
	return err
}

func TestReplayAfterWriterIsKilled(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.db")
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), "ROCPD_TEST_WRITE="+path)
	_, err := child.StdinPipe()
	testbed.RequireNoError(t, err)
	stdout, err := child.StdoutPipe()
	testbed.RequireNoError(t, errors.Join(err, child.Start()))
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "<nil>\n" {
		t.Fatalf("the writer printed %q, expected no error", line)
	}
	testbed.RequireNoError(t, child.Process.Kill())
	requireError(t, child.Wait(), "killed")

	var writtenEvents eventtest.Collector
	testbed.RequireNoError(t, eventtest.GenerateStream(1, 30, &writtenEvents))
	originalFiles := readDirectory(t, path)
	requireUnclosed(t, path, &writtenEvents)
	t.Run("read-only", func(t *testing.T) {
		readOnly := mountPrivate(t, filepath.Dir(path), "", unix.MS_BIND, "")
		testbed.RequireNoError(t, unix.Mount("", readOnly, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
		requireUnclosed(t, filepath.Join(readOnly, "run.db"), &writtenEvents)
	})
	if !maps.Equal(originalFiles, readDirectory(t, path)) {
		t.Error("Replay modified the files, expected no change")
	}
	// The -shm is only an index, and users copy recordings without it.
	delete(originalFiles, "run.db"+shmSuffix)
	testbed.RequireNoError(t, os.Remove(path+shmSuffix))
	requireUnclosed(t, path, &writtenEvents)
	if !maps.Equal(originalFiles, readDirectory(t, path)) {
		t.Error("Replay without the -shm file modified the files, expected no change")
	}
	testbed.RequireNoError(t, os.Remove(path+walSuffix))
	requireError(t, Replay(path, event.Tee()), walSuffix)
}

// mountPrivate mounts source in a new mount namespace of the test's thread, and returns the mount point.
func mountPrivate(t *testing.T, source, filesystemType string, flags uintptr, options string) string {
	t.Helper()
	testbed.SkipInShortMode(t, "root")
	mountPoint := t.TempDir()
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		testbed.SkipMissingDependency(t, "a mount namespace: %v", err)
	}
	testbed.RequireNoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	testbed.RequireNoError(t, unix.Mount(source, mountPoint, filesystemType, flags, options))
	t.Cleanup(func() { testbed.RequireNoError(t, unix.Unmount(mountPoint, unix.MNT_DETACH)) })
	return mountPoint
}

func TestWriterKeepsCommittedDataOnFullDisk(t *testing.T) {
	for _, size := range []string{"3m", "24m"} { // before the first checkpoint, and after
		t.Run(size, func(t *testing.T) {
			path := filepath.Join(mountPrivate(t, "tmpfs", "tmpfs", 0, "size="+size), "run.db")
			writer, err := Create(path)
			testbed.RequireNoError(t, err)
			generator, committedCount := startCopyGenerator(t, writer, false), 0
			for writer.Consume(generator.generateBatch()) == nil {
				if writer.commit(); writer.db.err == nil {
					committedCount += copiesPerBatch
				}
			}
			requireError(t, writer.Close(), "the disk is full")
			if actual := len(replayChecked(t, path).Calls); actual != committedCount || actual == 0 {
				t.Errorf("the file has %d copies, expected the %d that were committed", actual, committedCount)
			}
		})
	}
}

func TestCreateFailsOnFullDisk(t *testing.T) {
	path := filepath.Join(mountPrivate(t, "tmpfs", "tmpfs", 0, "size=64k"), "run.db")
	_, err := Create(path)
	requireError(t, err, "full")
	if files := readDirectory(t, path); len(files) > 0 {
		t.Errorf("%d files remain, expected 0", len(files))
	}
}

// The temporary directory is unusable in a container with a read-only root file system.
func TestWriterNeedsNoTemporaryDirectory(t *testing.T) {
	writer, path := createWriter(t)
	t.Setenv("SQLITE_TMPDIR", filepath.Join(t.TempDir(), "missing"))
	const batchCount = 20
	generator := startCopyGenerator(t, writer, true)
	for range batchCount {
		testbed.RequireNoError(t, writer.Consume(generator.generateBatch()))
	}
	testbed.RequireNoError(t, writer.Close())

	callCount := 0
	testbed.RequireNoError(t, Replay(path, event.ConsumerFunc(func(batch *event.Batch) error {
		callCount += len(batch.Calls)
		return nil
	})))
	if expected := 2 * batchCount * copiesPerBatch; callCount != expected {
		t.Errorf("the file has %d calls, expected %d", callCount, expected)
	}
}

func TestWriterReleasesExitedProcess(t *testing.T) {
	writer, _ := createWriter(t)
	writtenEvents := writeGeneratedStream(t, writer, 2, 50)
	var exits event.Batch
	for _, process := range writtenEvents.Processes {
		if writer.tables.Process(process.ID) != nil {
			exits.Exits = append(exits.Exits, event.Exit{Process: process.ID, Time: writtenEvents.Watermark})
		}
	}
	testbed.RequireNoError(t, writer.Consume(&exits))
	machineCounters := slices.DeleteFunc(writtenEvents.Counters, func(c event.Counter) bool { return c.Process != 0 })
	if counters := slices.Collect(writer.tables.Counters()); writer.tables.ProcessCount() > 0 || len(counters) != len(machineCounters) {
		t.Errorf("the writer retains %d processes and %d counters, expected 0 and %d", writer.tables.ProcessCount(), len(counters), len(machineCounters))
	}
	requireError(t, writer.Consume(&event.Batch{Calls: []event.Call{{ID: 1, Thread: writtenEvents.Threads[0].ID}}}), "not defined")
}

func TestWriterRejectsUndefinedIDs(t *testing.T) {
	for name, batch := range map[string]event.Batch{
		"thread":  {Threads: []event.Thread{{ID: 1, Process: 9}}},
		"counter": {Counters: []event.Counter{{ID: 1, Process: 9}}},
		"exit":    {Exits: []event.Exit{{Process: 9}}},
		"reading": {Readings: []event.Reading{{Counter: 9}}},
	} {
		t.Run(name, func(t *testing.T) {
			writer, _ := createWriter(t)
			batch.Recording = eventtest.NewRecording()
			requireError(t, writer.Consume(&batch), "9, which is not defined")
		})
	}
}

func TestWriterAllocationsAndBytesPerCopy(t *testing.T) {
	measureBytesPerCopy := func(nested bool) int64 {
		writer, _ := createWriter(t)
		generator := startCopyGenerator(t, writer, nested)
		const batchCount = 40
		if allocationCount := testing.AllocsPerRun(batchCount-1, func() { testbed.RequireNoError(t, writer.Consume(generator.generateBatch())) }); allocationCount > copiesPerBatch/100 {
			t.Errorf("Consume made %v allocations for %d copies, expected at most %d", allocationCount, copiesPerBatch, copiesPerBatch/100)
		}
		testbed.RequireNoError(t, writer.Close())
		return writer.Size() / (batchCount * copiesPerBatch)
	}
	if plain, nested := measureBytesPerCopy(false), measureBytesPerCopy(true); plain > 400 || nested-plain > 175 {
		t.Errorf("a copy takes %d bytes, and a nested call %d more, expected at most 400 and 175", plain, nested-plain)
	}
}
