package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// atomicFile is an output file that is written at a temporary path, and renamed to path only when it is complete.
type atomicFile struct {
	path     string
	tempPath string    // in a private directory; the writer creates the file
	owner    *sudoUser // the user whose permissions apply to every operation, or nil
}

// newAtomicFile creates the temporary directory for path. It fails if path exists or its directory is not writable.
func newAtomicFile(path string) (*atomicFile, error) {
	owner, err := lookupSudoUser()
	if err != nil {
		return nil, err
	}
	f := &atomicFile{path: path, owner: owner}
	err = owner.runWithFileAccess(func() error {
		if _, err := os.Lstat(path); err == nil {
			return newFileExistsError(path)
		}
		if err := owner.checkSymlinkOwners(parentDirectory(path)); err != nil {
			return err
		}
		tempDirectory, err := os.MkdirTemp(parentDirectory(path), ".roctap-")
		f.tempPath = tempDirectory + "/output"
		return err
	})
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot write %s: %w", path, cause.Err)
	}
	return f, err
}

func newFileExistsError(path string) error {
	return fmt.Errorf("%s exists, and roctap overwrites nothing: remove it or choose another name", path)
}

// write creates the temporary file, and calls writeContent with a buffered writer for it.
func (f *atomicFile) write(writeContent func(io.Writer) error) error {
	var file *os.File
	err := f.owner.runWithFileAccess(func() (err error) {
		file, err = os.OpenFile(f.tempPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(file, 1<<16)
	if err = writeContent(buffered); err == nil {
		err = buffered.Flush()
	}
	err = errors.Join(err, file.Close())
	if cause, ok := errors.AsType[*fs.PathError](err); ok && cause.Path == f.tempPath {
		return fmt.Errorf("cannot write %s: %w", f.path, cause.Err)
	}
	return err
}

// commit renames the temporary file to f.path, unless that exists. It first creates f.path with O_EXCL, because network
// filesystems do not support RENAME_NOREPLACE.
func (f *atomicFile) commit() error {
	return f.owner.runWithFileAccess(func() error {
		emptyFile, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			return newFileExistsError(f.path)
		} else if err != nil {
			return err
		}
		if err := errors.Join(emptyFile.Close(), os.Rename(f.tempPath, f.path)); err != nil {
			return errors.Join(err, os.Remove(f.path))
		}
		return nil
	})
}

// removeTemp removes the temporary directory, and with it the file unless it was committed.
func (f *atomicFile) removeTemp() {
	_ = f.owner.runWithFileAccess(func() error { return os.RemoveAll(parentDirectory(f.tempPath)) })
}
