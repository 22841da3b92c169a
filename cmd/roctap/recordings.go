package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/debugfiles"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/rocpd"
)

// resolveDatabasePath returns PREFIX.db if name is not a recording, but the prefix or another file of the same run.
// Otherwise it returns name. The prefix may also exist as a file: often it is the traced program.
func resolveDatabasePath(name string) string {
	prefix := name
	// Shell completion stops at the dot, the end of the files' common prefix.
	for _, suffix := range []string{".", profileSuffix, databaseSuffix + "-wal", databaseSuffix + "-shm"} {
		prefix = strings.TrimSuffix(prefix, suffix)
	}
	if _, err := os.Stat(prefix + databaseSuffix); err != nil {
		return name
	}
	if _, _, err := rocpd.Describe(name); errors.Is(err, rocpd.ErrNotRocpd) || errors.Is(err, fs.ErrNotExist) {
		return prefix + databaseSuffix
	}
	return name
}

// resolveRecordingPaths returns the database path for each of names. It omits duplicates, such as run.* produces.
func resolveRecordingPaths(names []string) []string {
	var paths []string
	var seenFiles []os.FileInfo
	for _, name := range names {
		path := resolveDatabasePath(name)
		if info, err := os.Stat(path); err == nil {
			if slices.ContainsFunc(seenFiles, func(seenFile os.FileInfo) bool { return os.SameFile(seenFile, info) }) {
				continue
			}
			seenFiles = append(seenFiles, info)
		}
		paths = append(paths, path)
	}
	return paths
}

// replayFiltered replays files in order through options, files[i] into newConsumer(i).
func replayFiltered(files timebase.Files, options *replayOptions, newConsumer func(i int) event.Consumer) error {
	debugIndex, err := debugfiles.NewIndex(options.debugPaths)
	if err != nil {
		return fmt.Errorf("--debug-path: %w", err)
	}
	symbolizer := debugfiles.NewSymbolizer(debugIndex)
	defer symbolizer.Close()

	readFiles := filesByPID{}
	for i, file := range files {
		file.IsFiltered = options.IsActive()
		filterConsumer := options.WrapConsumer(file, event.Tee(readFiles.newDuplicateChecker(file), symbolizer, newConsumer(i)))
		err := rocpd.Replay(file.Path, event.ConsumerFunc(func(batch *event.Batch) error {
			if err := filterConsumer.Consume(batch); err != nil {
				return fmt.Errorf("%s: %w", file.Path, err)
			}
			return nil
		}))
		if err != nil {
			return err
		}
	}
	return options.CheckMatches()
}

// filesByPID maps each PID to the files that contain it.
type filesByPID map[int]timebase.Files

// newDuplicateChecker returns a consumer that fails if a process of file was already read from another copy of the same
// recording. It checks each process, because exports of different processes from one recording may be read together.
func (s filesByPID) newDuplicateChecker(file *timebase.File) event.Consumer {
	return event.ConsumerFunc(func(batch *event.Batch) error {
		for _, p := range batch.Processes {
			earlierFiles := s[p.PID]
			if slices.Contains(earlierFiles, file) {
				continue
			}
			if i := slices.IndexFunc(earlierFiles, file.SharesEventsWith); i >= 0 {
				return fmt.Errorf("%s has the same recording of process %d, which would count twice: omit one of the files", earlierFiles[i].Path, p.PID)
			}
			s[p.PID] = append(earlierFiles, file)
		}
		return nil
	})
}
