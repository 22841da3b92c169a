package rocpd

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/ncruces/go-sqlite3"
)

// ErrNotSaved is returned by [Writer.Close] if no file contains the recording: the file was overwritten in place, or it
// was unlinked and no copy could be written.
var ErrNotSaved = errors.New("the recording could not be saved")

var errOverwritten = fmt.Errorf("%w: another process truncated or overwrote the file", ErrNotSaved)

// Path returns the path of the recording as of the last commit: the one passed to [Create], or else an absolute path.
// It may be called from any goroutine.
//
// A recording follows its file when that or a parent directory is renamed. If the file is deleted or replaced, the
// recording continues in a copy: at the same path if that is unused, or else under a unique name in the nearest
// existing directory of that path or in [os.TempDir].
func (w *Writer) Path() string {
	if path := w.files.getPath(); path != w.initialPath {
		return path
	}
	return w.path
}

// reopenAfterMove restores the files and reconnects to them, between two transactions. This is not deferred to Close,
// because a crash would lose an unlinked file, and SQLite would apply the WAL to any database that replaced it.
func (w *Writer) reopenAfterMove() {
	w.db.closeStatements()
	_ = w.files.closeConnection() // restore copies a WAL that could not be merged
	if err := w.files.restore(true); err != nil {
		w.db.setError(fmt.Errorf("the recording ends early: %w", err))
		return
	}
	w.db.conn, w.db.err = w.files.openConnection()
}

// closeFiles merges and closes the files, and restores them if they were moved since the last commit.
func (w *Writer) closeFiles() error {
	mergeErr, restoreErr := w.files.closeConnection(), w.files.restore(false)
	if restoreErr != nil {
		return errors.Join(fmt.Errorf("write %s: %w: %w", w.path, ErrNotSaved, restoreErr), w.files.close())
	}
	if mergeErr != nil {
		mergeErr = fmt.Errorf("keep %[1]s%[2]s with %[1]s, since it contains the end of the recording: %[3]w", w.Path(), walSuffix, mergeErr)
	}
	return errors.Join(mergeErr, w.files.close())
}

// checkHeader returns errOverwritten if the main file no longer starts as enableWAL left it.
func (f *fileSet) checkHeader() error {
	const expected = "SQLite format 3\x00" + "\x40\x00" + "\x02\x02" // the magic, the page size and WAL mode
	var header [len(expected)]byte
	if _, err := f.main.ReadAt(header[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if string(header[:]) != expected {
		return errOverwritten
	}
	return nil
}

// abandon closes the files without a checkpoint, which would corrupt what another process wrote to the main file.
func (f *fileSet) abandon() error {
	_, err := f.conn.Config(sqlite3.DBCONFIG_NO_CKPT_ON_CLOSE, true)
	err = errors.Join(err, f.conn.Close())
	f.unlinkAuxiliaryFiles()
	return errors.Join(err, f.close())
}

// isFileAt reports whether path refers to file, which may be nil.
func isFileAt(file *os.File, path string) bool {
	openInfo, openErr := file.Stat()
	pathInfo, pathErr := os.Lstat(path)
	return openErr == nil && pathErr == nil && os.SameFile(openInfo, pathInfo)
}

// locateFile returns the current path of file, which may be nil. isLinked is false if it has none.
func locateFile(file *os.File) (path string, isLinked bool) {
	if file == nil {
		return "", false
	}
	if isFileAt(file, file.Name()) {
		return file.Name(), true
	}
	path, err := os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd()))
	// NFS implements the unlink of an open file as a rename to .nfsNNN, and removes that at the last close.
	return path, err == nil && isFileAt(file, path) && !strings.HasPrefix(filepath.Base(path), ".nfs")
}

// isLinkedAt reports whether the database is at path, with its auxiliary files if it has any.
func (f *fileSet) isLinkedAt(path string) bool {
	return isFileAt(f.main, path) && (f.wal == nil || isFileAt(f.wal, path+walSuffix) && isFileAt(f.shm, path+shmSuffix))
}

// followRename updates f.path if the files were renamed together, as with their directory.
// It returns false if they were separated or unlinked.
func (f *fileSet) followRename() bool {
	path, isLinked := locateFile(f.main)
	if !isLinked || !f.isLinkedAt(path) {
		return false
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.path = path
	return true
}

// restore makes the closed database complete at some path, which becomes f.path. It overwrites no file.
// If needsWAL is set, it creates the auxiliary files even if the old ones were merged.
func (f *fileSet) restore(needsWAL bool) error {
	if f.followRename() && (f.wal != nil || !needsWAL) {
		return nil
	}
	f.unlinkAuxiliaryFiles() // frees their names; the descriptors keep their contents
	var err error
	for _, path := range f.listRestorePaths() {
		var restored *fileSet
		if restored, err = f.copyTo(path); err != nil {
			continue
		}
		if f.wal == nil && !needsWAL {
			restored.removeAuxiliaryFiles()
		}
		f.mutex.Lock()
		defer f.mutex.Unlock()
		f.removeAuxiliaryFiles()
		if restored.main != f.main {
			_ = f.main.Close()
		}
		f.path, f.main, f.wal, f.shm = path, restored.main, restored.wal, restored.shm
		return nil
	}
	return fmt.Errorf("the file was deleted or replaced, and copying it failed: %w", err)
}

// listRestorePaths returns the candidate paths for restore, in order of preference.
func (f *fileSet) listRestorePaths() (paths []string) {
	if path, isLinked := locateFile(f.main); isLinked {
		paths = append(paths, path)
	}
	// A directory that has become a symlink is skipped, because another user may have chosen its destination.
	directory := filepath.Dir(f.path)
	for directory != "/" {
		if resolved, err := resolvePath(directory + "/"); err == nil && resolved == directory {
			break
		}
		directory = filepath.Dir(directory)
	}
	if directory == filepath.Dir(f.path) {
		paths = append(paths, f.path)
	}
	extension := filepath.Ext(f.path)
	uniqueName := strings.TrimSuffix(filepath.Base(f.path), extension) + "-" + strings.ToLower(rand.Text()[:6]) + extension
	paths = append(paths, filepath.Join(directory, uniqueName))
	if tempDirectory, err := resolvePath(os.TempDir()); err == nil {
		paths = append(paths, filepath.Join(tempDirectory, uniqueName))
	}
	return paths
}

// copyTo returns a file set at path with the contents of f. It shares the main file if that is already at path.
func (f *fileSet) copyTo(path string) (*fileSet, error) {
	if currentPath, isLinked := locateFile(f.main); isLinked && currentPath == path {
		destination := &fileSet{path: path, main: f.main}
		err := destination.createAuxiliaryFiles()
		if err == nil {
			err = copyContents(destination.wal, f.wal)
		}
		if err != nil {
			destination.removeAuxiliaryFiles()
		}
		return destination, err
	}
	destination, err := createFileSet(path)
	if err != nil {
		return nil, err
	}
	if err = errors.Join(copyContents(destination.main, f.main), copyContents(destination.wal, f.wal)); err != nil {
		destination.discard()
	}
	return destination, err
}

// copyContents copies all of source, unless it is nil, to the empty file destination.
func copyContents(destination, source *os.File) error {
	if source == nil {
		return nil
	}
	if _, err := source.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err := io.Copy(destination, source)
	return err
}
