package rocpd

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

func TestRecordingSurvivesFileSystemChanges(t *testing.T) {
	for name, test := range map[string]struct {
		script, expectedPattern string
		foreignFileCount        int
	}{
		"deleted":             {"rm out/run.db", "out/run.db", 0},
		"WAL deleted":         {"rm out/run.db-wal", "out/run.db", 0},
		"all deleted":         {"rm out/*", "out/run.db", 0},
		"replaced":            {"echo foreign >new; mv new out/run.db", "out/run-*.db", 1},
		"WAL replaced":        {"echo foreign >new; mv new out/run.db-wal; rm out/run.db", "out/run-*.db", 1},
		"renamed":             {"mv out/run.db kept.db", "kept.db", 0},
		"NFS unlink":          {"mv out/run.db out/.nfs01", "out/run.db", 0},
		"directory renamed":   {"mv out old", "old/run.db", 0},
		"directory rotated":   {"mv out old; mkdir out; echo foreign | tee out/run.db out/run.db-wal out/run.db-shm", "old/run.db", 3},
		"directory deleted":   {"rm -r out", "run-*.db", 0},
		"directory symlinked": {"rm -r out; mkdir other; ln -s other out", "run-*.db", 0},
	} {
		for _, mode := range []string{"before commit", "before close", "with reader"} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				t.Chdir(t.TempDir())
				testbed.RequireNoError(t, os.Mkdir("out", 0o700))
				writer, err := Create("out/run.db")
				testbed.RequireNoError(t, err)
				changeFiles := func() { testbed.RequireNoError(t, exec.CommandContext(t.Context(), "sh", "-ec", test.script).Run()) }
				var writtenEvents eventtest.Collector
				batchCount := 0
				testbed.RequireNoError(t, eventtest.GenerateStream(1, 9, event.Tee(&writtenEvents, writer, event.ConsumerFunc(func(*event.Batch) error {
					if batchCount++; batchCount == 2 && mode == "with reader" { // its snapshot prevents a full checkpoint
						reader, err := sqlite3.OpenFlags("out/run.db", sqlite3.OPEN_READONLY)
						testbed.RequireNoError(t, err)
						t.Cleanup(func() { _ = reader.Close() })
						testbed.RequireNoError(t, reader.Exec("BEGIN; SELECT count(*) FROM regions"))
					}
					if batchCount == 4 && mode != "before close" {
						changeFiles()
					}
					writer.commit()
					return nil
				}))))
				if mode == "before close" {
					changeFiles()
				} else {
					requireUnclosed(t, writer.Path(), &writtenEvents) // what a crash would leave
				}
				testbed.RequireNoError(t, writer.Close())

				requireSameStream(t, &writtenEvents, replayChecked(t, writer.Path()))
				matches, _ := filepath.Glob(test.expectedPattern)
				if len(matches) != 1 || !strings.HasSuffix(writer.Path(), matches[0]) {
					t.Errorf("Path returned %s, expected the only match of %s; the matches are %q", writer.Path(), test.expectedPattern, matches)
				}
				foreignFileCount, otherFileCount := countFiles(t)
				if foreignFileCount != test.foreignFileCount || mode != "with reader" && otherFileCount != 1 {
					t.Errorf("%d foreign and %d other files remain, expected %d and 1", foreignFileCount, otherFileCount, test.foreignFileCount)
				}
			})
		}
	}
}

// countFiles counts the regular files below the working directory that contain "foreign", and the others.
func countFiles(t *testing.T) (foreignCount, otherCount int) {
	t.Helper()
	testbed.RequireNoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || strings.HasPrefix(entry.Name(), ".nfs") {
			return err
		}
		content, err := os.ReadFile(path)
		if string(content) == "foreign\n" {
			foreignCount++
		} else {
			otherCount++
		}
		return err
	}))
	return foreignCount, otherCount
}

func TestDeletedRecordingOnFullDiskIsSavedInTemporaryDirectory(t *testing.T) {
	for _, hasTempDirectory := range []bool{true, false} {
		path, tempDirectory := filepath.Join(mountPrivate(t, "tmpfs", "tmpfs", 0, "size=8m"), "run.db"), t.TempDir()
		writer, err := Create(path)
		testbed.RequireNoError(t, err)
		writtenEvents := writeGeneratedStream(t, writer, 1, 9)
		writer.commit()
		testbed.RequireNoError(t, os.Remove(path))
		requireError(t, os.WriteFile(path, make([]byte, 8<<20), 0o600), "no space")
		if !hasTempDirectory {
			testbed.RequireNoError(t, os.Remove(tempDirectory))
		}
		t.Setenv("TMPDIR", tempDirectory)
		err = writer.Close()
		if requireError(t, err, "the disk is full"); errors.Is(err, ErrNotSaved) == hasTempDirectory {
			t.Fatalf("Close returned %v; expected a match of ErrNotSaved: %t", err, !hasTempDirectory)
		}
		if hasTempDirectory {
			requireUnclosed(t, filepath.Join(tempDirectory, filepath.Base(writer.Path())), writtenEvents)
		}
	}
}

func TestOverwriteInPlaceIsReportedAndPreserved(t *testing.T) {
	writer, path := createWriter(t)
	writeGeneratedStream(t, writer, 1, 9)
	testbed.RequireNoError(t, os.WriteFile(path, []byte("foreign"), 0o600))
	if err := writer.Close(); !errors.Is(err, ErrNotSaved) {
		t.Errorf("Close returned %v, expected ErrNotSaved", err)
	}
	if files := readDirectory(t, path); len(files) != 1 || files[filepath.Base(path)] != "foreign" {
		t.Errorf("the directory contains %.20q after Close, expected only the overwritten file", files)
	}
}
