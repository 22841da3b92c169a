package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/textfmt"
	"github.com/roctap/roctap/pprofout"
	"github.com/roctap/roctap/rocpd"
)

const (
	databaseSuffix = ".db"
	profileSuffix  = ".pb.gz"
)

// recordingWriter writes the two files of a recording. The database is created before tracing starts,
// and the profile when it ends.
type recordingWriter struct {
	databasePath string // updated when the database is moved
	stderr       io.Writer
	profilePath  string
	owner        *sudoUser
	database     *rocpd.Writer
	profile      *pprofout.Builder

	emptySize   int64
	start, end  event.Time
	databaseErr error // the result of the last write to the database
	isComplete  bool
}

// resolveOutputPrefix returns the path prefix of both files for output, the value of -o, which is a prefix,
// the name of either file, or a directory.
func resolveOutputPrefix(output string) (string, error) {
	placeholderValues := readPlaceholders()
	prefix, err := placeholderValues.expand(output)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(prefix); err == nil && info.IsDir() {
		prefix = strings.TrimSuffix(prefix, "/") + "/"
	}
	prefix = strings.TrimSuffix(strings.TrimSuffix(prefix, databaseSuffix), profileSuffix)
	if _, name := filepath.Split(prefix); name != "" {
		return prefix, nil
	}
	name, err := placeholderValues.expand(placeholderValues.formatDefaultName(time.Now()))
	return prefix + name, err
}

// newRecordingWriter returns a writer for prefix, whose [recordingWriter.createDatabase] must be called first.
// A later change of the database's path is reported to stderr.
func newRecordingWriter(prefix string, stderr io.Writer) (*recordingWriter, error) {
	owner, err := lookupSudoUser()
	if err != nil {
		return nil, err
	}
	return &recordingWriter{
		databasePath: prefix + databaseSuffix, profilePath: prefix + profileSuffix, stderr: stderr, owner: owner, profile: pprofout.New(),
	}, nil
}

// createDatabase creates the database. It fails if either file exists.
func (r *recordingWriter) createDatabase() error {
	owner := r.owner
	err := owner.runWithFileAccess(func() (err error) {
		if err := owner.checkSymlinkOwners(parentDirectory(r.databasePath)); err != nil {
			return err
		}
		if _, err := os.Lstat(r.profilePath); err == nil {
			return fmt.Errorf("%s: %w", r.profilePath, fs.ErrExist)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if r.database, err = rocpd.Create(r.databasePath); err == nil {
			r.emptySize = r.database.Size()
		}
		return err
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%w; roctap overwrites nothing, so remove it or choose another name with -o", err)
	case errors.Is(err, fs.ErrPermission) && owner != nil:
		return fmt.Errorf("cannot write the recording as user %d, who ran sudo: %w; "+
			"choose another path with -o, or unset SUDO_UID to write as root", owner.Uid, err)
	}
	return fmt.Errorf("cannot write the recording: %w; choose another path with -o", err)
}

// parentDirectory is [filepath.Dir] without [filepath.Clean], which misresolves ".." after a symlink.
func parentDirectory(path string) string {
	directory, _ := filepath.Split(path)
	return cmp.Or(directory, ".")
}

func (r *recordingWriter) Consume(batch *event.Batch) error {
	if r.end = max(r.end, batch.Watermark); batch.Recording != nil {
		r.start = batch.Recording.Start
	}
	r.databaseErr = r.owner.runWithFileAccess(func() error { return r.database.Consume(batch) })
	r.updatePaths()
	return errors.Join(r.databaseErr, r.profile.Consume(batch))
}

// updatePaths reports a new path of the database, and gives the profile the same prefix.
func (r *recordingWriter) updatePaths() {
	if path := r.database.Path(); path != r.databasePath {
		printNotice(r.stderr, fmt.Sprintf("%s was renamed, replaced or deleted; the recording is saved as %s", r.databasePath, path))
		r.databasePath, r.profilePath = path, strings.TrimSuffix(path, databaseSuffix)+profileSuffix
	}
}

// readDiskUsage returns the size of the database and the free space of its filesystem, if known, in bytes.
func (r *recordingWriter) readDiskUsage() (size int64, free event.Maybe[int64]) {
	_ = r.owner.runWithFileAccess(func() error { // the next write reports any failure
		var filesystemStats unix.Statfs_t
		err := unix.Statfs(parentDirectory(r.databasePath), &filesystemStats)
		size, free = r.database.Size(), event.Maybe[int64]{Value: int64(filesystemStats.Bavail) * filesystemStats.Frsize, Known: err == nil && filesystemStats.Blocks > 0}
		return nil
	})
	return size, free
}

// close closes the database and then writes the profile, so that the space of the write-ahead log is free for it.
// It joins its own errors with streamErr, the error that ended the stream, if any.
func (r *recordingWriter) close(streamErr error) error {
	err := r.owner.runWithFileAccess(func() error {
		databaseErr := r.database.Close()
		r.updatePaths()
		if err := r.writeProfile(); err != nil {
			return errors.Join(databaseErr, fmt.Errorf("cannot write the profile: %w; roctap export can create it from %s",
				err, r.databasePath))
		}
		r.isComplete = !errors.Is(databaseErr, rocpd.ErrNotSaved)
		return databaseErr
	})
	if r.databaseErr != nil && err != nil { // Close has returned the write error again
		return err
	}
	return errors.Join(streamErr, err)
}

// printSummary writes the paths of both files, the size and hourly growth of the database, and suggested commands to w.
func (r *recordingWriter) printSummary(w io.Writer) {
	size, _ := r.readDiskUsage()
	if !r.isComplete || size == 0 {
		return
	}
	sizeText := humanize.IBytes(uint64(size))
	if hours := r.end.Sub(r.start).Hours(); size > r.emptySize && hours > 0 {
		sizeText += fmt.Sprintf(", or %s an hour", humanize.IBytes(uint64(float64(size-r.emptySize)/hours)))
	}
	database, profile := textfmt.EscapeNonPrintable(r.databasePath), textfmt.EscapeNonPrintable(r.profilePath)
	fmt.Fprintf(w, "\nWrote %s (%s)\n  and %s.\nNext: roctap report %s\n      roctap view %s\n",
		database, sizeText, profile, quoteShellWord(database), quoteShellWord(profile))
}

// writeProfile writes the profile, under a unique name if r.profilePath has been created since the start.
// On failure it removes the partial file.
func (r *recordingWriter) writeProfile() error {
	if err := r.owner.checkSymlinkOwners(parentDirectory(r.profilePath)); err != nil {
		return err
	}
	file, err := os.OpenFile(r.profilePath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		prefix := strings.TrimSuffix(r.profilePath, profileSuffix)
		file, err = os.CreateTemp(parentDirectory(prefix), filepath.Base(prefix)+"-*"+profileSuffix)
	}
	if err != nil {
		return err
	}
	r.profilePath = file.Name()
	if err := errors.Join(r.profile.Write(file), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}

// removeIfUnused removes the database if tracing never started.
func (r *recordingWriter) removeIfUnused() {
	if r.database != nil && r.start == 0 {
		_ = r.owner.runWithFileAccess(func() error {
			if err := r.database.Close(); errors.Is(err, rocpd.ErrNotSaved) {
				return err // the path may refer to another file
			}
			return os.Remove(r.database.Path())
		})
	}
}
