package rocpd

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
)

// The suffixes of the two auxiliary files of a database in WAL mode.
const (
	walSuffix = "-wal"
	shmSuffix = "-shm"
)

// fileSet is the files of a recording that is being written, and the connection to them. The files are kept open, so
// that they can be located after a rename and copied after an unlink.
type fileSet struct {
	conn *sqlite3.Conn // nil while closed

	mutex          sync.Mutex // guards writes to the fields below, and reads from other goroutines
	path           string     // of main; absolute, with no symlink in it
	main, wal, shm *os.File   // wal and shm are nil once they have been merged into main
	finalSize      int64      // in bytes; set by close
}

// createPrivateFile creates path with mode 0600. O_EXCL also rejects a symlink, even a dangling one.
func createPrivateFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// resolvePath returns path as an absolute path without symlinks. [filepath.Abs] is unsuitable: it resolves ".." after a
// symlink lexically, unlike the kernel.
func resolvePath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		directory, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = directory + "/" + path
	}
	return filepath.EvalSymlinks(path)
}

func createFileSet(path string) (*fileSet, error) {
	directory, name := filepath.Split(path)
	directory, err := resolvePath(directory)
	if err != nil {
		return nil, err
	}
	files := &fileSet{path: filepath.Join(directory, name)}
	if files.main, err = createPrivateFile(files.path); err != nil {
		return nil, err
	}
	if err := files.createAuxiliaryFiles(); err != nil {
		files.discard()
		return nil, err
	}
	return files, nil
}

// createAuxiliaryFiles creates the -wal and -shm files, which SQLite would make world-readable. It fails if either
// exists: a stale WAL may contain the last transactions of a recording that was moved.
func (f *fileSet) createAuxiliaryFiles() (err error) {
	if f.wal, err = createPrivateFile(f.path + walSuffix); err == nil {
		f.shm, err = createPrivateFile(f.path + shmSuffix)
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s, left by an earlier recording: %w", cause.Path, fs.ErrExist)
	}
	return err
}

// unlinkAuxiliaryFiles unlinks the -wal and -shm files, but not other files that have replaced them.
func (f *fileSet) unlinkAuxiliaryFiles() {
	for _, file := range []*os.File{f.wal, f.shm} {
		if path, isLinked := locateFile(file); isLinked {
			_ = os.Remove(path)
		}
	}
}

// removeAuxiliaryFiles unlinks and closes the -wal and -shm files.
func (f *fileSet) removeAuxiliaryFiles() {
	f.unlinkAuxiliaryFiles()
	_, _ = f.wal.Close(), f.shm.Close() // either may be nil
	f.wal, f.shm = nil, nil
}

// openConnection opens the database in WAL mode.
func (f *fileSet) openConnection() (_ *sqlite3.Conn, err error) {
	vfs.Register(writerVFSName, writerVFS{vfs.Find("os").(vfs.VFSFilename)})
	uri := url.URL{Scheme: "file", Path: f.path, RawQuery: "vfs=" + writerVFSName}
	conn, err := sqlite3.OpenFlags(uri.String(), sqlite3.OPEN_READWRITE|sqlite3.OPEN_NOFOLLOW|sqlite3.OPEN_URI)
	if err != nil {
		return nil, err
	}
	if err := f.enableWAL(conn); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	f.conn = conn
	return conn, nil
}

func (f *fileSet) enableWAL(conn *sqlite3.Conn) error {
	if !f.isLinkedAt(f.path) {
		return errors.New("the file was replaced while it was being opened")
	}
	if _, err := conn.FileControl("main", sqlite3.FCNTL_PERSIST_WAL, true); err != nil {
		return err
	}
	if err := conn.BusyTimeout(time.Second); err != nil {
		return err
	}
	db := newDatabase(conn)
	defer db.closeStatements()
	db.exec("PRAGMA page_size = 16384")
	if db.queryText("PRAGMA journal_mode") != "wal" {
		// Switching through MEMORY mode, here and in closeConnection, prevents SQLite from creating a rollback journal.
		db.setError(conn.Exec("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL"))
	}
	// Without temp_store = MEMORY, a statement journal spills into the temporary directory, which may be read-only or
	// full.
	db.setError(conn.Exec("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = OFF; PRAGMA temp_store = MEMORY"))
	return db.err
}

// closeConnection rolls back any open transaction, merges the WAL into the main file and closes the connection. If
// another connection is open, the database stays in WAL mode, which is equally valid. It does so after an error too.
func (f *fileSet) closeConnection() (err error) {
	conn := f.conn
	if conn == nil {
		return nil
	}
	f.conn = nil
	if !conn.GetAutocommit() {
		err = conn.Exec("ROLLBACK")
	}
	if err == nil {
		_, _, err = conn.WALCheckpoint("main", sqlite3.CHECKPOINT_PASSIVE)
	}
	if err == nil {
		err = conn.Exec("PRAGMA busy_timeout = 0; PRAGMA journal_size_limit = 0; PRAGMA journal_mode = MEMORY")
	}
	if err == nil {
		f.mutex.Lock()
		f.removeAuxiliaryFiles()
		f.mutex.Unlock()
	} else if errors.Is(err, sqlite3.BUSY) {
		err = nil
	}
	return errors.Join(err, conn.Close())
}

func (f *fileSet) getPath() string {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.path
}

// measureSize returns the total size of the files in bytes.
func (f *fileSet) measureSize() int64 {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	total := f.finalSize
	for _, file := range []*os.File{f.main, f.wal, f.shm} {
		if info, err := file.Stat(); err == nil {
			total += info.Size()
		}
	}
	return total
}

func (f *fileSet) close() error {
	size := f.measureSize()
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.finalSize = size
	_, _ = f.wal.Close(), f.shm.Close() // either may be nil
	return f.main.Close()
}

// discard closes and removes files that were created but cannot be used.
func (f *fileSet) discard() {
	f.removeAuxiliaryFiles()
	if isFileAt(f.main, f.path) {
		_ = os.Remove(f.path)
	}
	_ = f.main.Close()
}

const writerVFSName = "roctap-writer"

// writerVFS is the default VFS without its access by path to files that are already open, because those paths may
// since refer to other files. With FCNTL_PERSIST_WAL, it leaves all removal to [fileSet].
type writerVFS struct{ vfs.VFSFilename }

func (writerVFS) Access(string, vfs.AccessFlag) (bool, error) { return false, nil }
func (writerVFS) Delete(string, bool) error                   { return nil }
