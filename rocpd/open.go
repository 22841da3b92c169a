package rocpd

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
	"golang.org/x/sys/unix"
)

// ErrNotRocpd is returned for a file that is not in rocpd format.
var ErrNotRocpd = errors.New("not a rocpd file")

var errNoRecording = errors.New("the file contains no recording; if it had a -wal file, put that in the same directory")

// openRecording opens the recording at path, which may be a result of [ListRecordings], for reading.
func openRecording(path string) (*database, error) {
	filePath, tableSuffix := splitRecordingPath(path)
	db, err := openReadOnly(filePath)
	if err == nil {
		db.selectTableSet(tableSuffix)
	}
	return db, err
}

// openReadOnly opens the database at path and begins a read transaction. A writer may have the database open.
func openReadOnly(path string) (*database, error) {
	path, err := resolvePath(path)
	if cause, isPathError := errors.AsType[*fs.PathError](err); isPathError {
		return nil, cause.Err // the caller adds the path
	} else if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, ErrNotRocpd
	}
	uri := url.URL{Scheme: "file", Path: path}
	setupSQL := "BEGIN"
	if !isBeingWritten(path) {
		// With the default VFS, SQLite would create or rewrite the -wal and -shm files, and fail without write access.
		vfs.Register(offlineVFSName, offlineVFS{})
		uri.RawQuery, setupSQL = "vfs="+offlineVFSName, "PRAGMA locking_mode = EXCLUSIVE; BEGIN"
	}
	conn, err := sqlite3.OpenFlags(uri.String(), sqlite3.OPEN_READONLY|sqlite3.OPEN_URI)
	if err != nil {
		return nil, err
	}
	db := newDatabase(conn)
	db.setError(conn.BusyTimeout(5 * time.Second))
	db.setError(conn.Exec(setupSQL))
	// SQLite detects missing pages, but pads a partial page with zeros.
	if db.queryInt("SELECT count(*) FROM sqlite_schema") > 0 && !isRegularFile(path+walSuffix) &&
		info.Size() < db.queryInt("PRAGMA page_count")*db.queryInt("PRAGMA page_size") {
		db.setError(errCorrupt)
	}
	return db, nil
}

// isBeingWritten reports whether the -shm file of path is locked, as it is by every connection in WAL mode.
func isBeingWritten(path string) bool {
	shm, err := os.OpenFile(path+shmSuffix, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer shm.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(shm.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

func isRegularFile(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

func (db *database) readMetadata(tag string) string {
	return db.queryText("SELECT value FROM rocpd_metadata WHERE tag = ?", tag)
}

// checkVersions sets db.err unless this release can read the database.
func (db *database) checkVersions() {
	if db.queryInt("SELECT count(*) FROM sqlite_schema") == 0 && db.queryText("PRAGMA journal_mode") == "wal" {
		db.setError(errNoRecording)
	}
	if db.queryInt("SELECT count(*) FROM sqlite_schema WHERE name IN ('rocpd_api', 'rocpd_op')") == 2 {
		db.setError(fmt.Errorf("%w: it is in the RPD format of rocmProfileData (.rpd), which has another schema; record with rocprofv3 or roctap", ErrNotRocpd))
	}
	if db.queryInt("SELECT count(*) FROM sqlite_schema WHERE name IN ('rocpd_metadata', 'rocpd_region')") != 2 {
		db.setError(ErrNotRocpd)
	}
	schema := db.readMetadata("schema_version")
	majorText, _, _ := strings.Cut(schema, ".")
	switch major, _ := strconv.Atoi(majorText); {
	case major > schemaMajor:
		db.setError(fmt.Errorf("rocpd schema version %q is newer than the supported version %d.x", schema, schemaMajor))
	case major < schemaMajor:
		db.setError(fmt.Errorf("%w of schema %d.x", ErrNotRocpd, schemaMajor))
	}
	if db.queryInt("SELECT count(DISTINCT value) FROM rocpd_metadata WHERE tag = 'guid'") > 1 {
		db.setError(errMerged)
	}
	if format := db.readMetadata(tagFormat); format != "" {
		if version, err := strconv.Atoi(format); err != nil || version > formatVersion {
			db.setError(fmt.Errorf("roctap format version %q is newer than the supported version %d: upgrade roctap", format, formatVersion))
		}
	}
}

// translateError maps SQLite's errors for an invalid file to this package's errors.
func translateError(err error) error {
	switch {
	case errors.Is(err, sqlite3.NOTADB):
		return ErrNotRocpd
	case errors.Is(err, sqlite3.CORRUPT):
		return errCorrupt
	}
	return err
}

const offlineVFSName = "roctap-offline"

// offlineVFS is a VFS for databases that have no writer. It creates no file and grants every lock, so that SQLite can
// build the WAL index in heap memory.
type offlineVFS struct{}

func (offlineVFS) Open(name string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	if flags&(vfs.OPEN_MAIN_DB|vfs.OPEN_WAL) == 0 {
		return vfs.Find("os").Open(name, flags) // a temporary file, for sorting
	}
	if flags&vfs.OPEN_WAL != 0 && !isRegularFile(name) {
		name = os.DevNull
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, flags, vfs.SystemError(err, sqlite3.CANTOPEN)
	}
	return offlineFile{file}, flags&^(vfs.OPEN_READWRITE|vfs.OPEN_CREATE) | vfs.OPEN_READONLY, nil
}

func (offlineVFS) Access(name string, _ vfs.AccessFlag) (bool, error) {
	return strings.HasSuffix(name, walSuffix) && isRegularFile(name), nil
}

func (offlineVFS) Delete(string, bool) error                { return nil }
func (offlineVFS) FullPathname(name string) (string, error) { return name, nil }

type offlineFile struct{ *os.File }

func (f offlineFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (offlineFile) Sync(vfs.SyncFlag) error                         { return fs.ErrPermission }
func (offlineFile) Lock(vfs.LockLevel) error                        { return nil }
func (offlineFile) Unlock(vfs.LockLevel) error                      { return nil }
func (offlineFile) CheckReservedLock() (bool, error)                { return false, nil }
func (offlineFile) SectorSize() int                                 { return 0 }
func (offlineFile) DeviceCharacteristics() vfs.DeviceCharacteristic { return 0 }
