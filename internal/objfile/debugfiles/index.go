// Package debugfiles symbolizes the stacks of a recording again, from files that the traced machine did not have.
package debugfiles

import (
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

// systemDirectory is where distributions install debug files, named by build ID.
const systemDirectory = "/usr/lib/debug/.build-id"

// maxIndexedFiles is the limit on the files that [NewIndex] examines.
const maxIndexedFiles = 200_000

// Index finds ELF files by build ID.
type Index struct{ pathsByBuildID map[string][]string }

// NewIndex indexes the ELF files that paths name, and those below the directories that they name. Each path must contain one.
func NewIndex(paths []string) (*Index, error) {
	index := &Index{map[string][]string{}}
	fileCount := 0
	for _, path := range paths {
		root, err := filepath.EvalSymlinks(path)
		if err != nil {
			return nil, err
		}
		hasELFFile := false
		err = filepath.WalkDir(root, func(filePath string, _ fs.DirEntry, err error) error {
			if fileCount++; fileCount > maxIndexedFiles {
				return fmt.Errorf("%s has more than %d files: name a smaller directory", path, maxIndexedFiles)
			}
			if file, ok := openELF(filePath); ok {
				defer file.handle.Close()
				hasELFFile = true
				index.pathsByBuildID[file.BuildID()] = append(index.pathsByBuildID[file.BuildID()], filePath)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		if !hasELFFile {
			return nil, fmt.Errorf("%s contains no x86-64 ELF file with a build ID", path)
		}
	}
	return index, nil
}

// listCandidates returns the paths of the files that may have buildID, which comes from a recording and may be malformed.
func (x *Index) listCandidates(buildID string) []string {
	if _, err := hex.DecodeString(buildID); err != nil || buildID == "" {
		return nil
	}
	return append(slices.Clone(x.pathsByBuildID[buildID]), filepath.Join(systemDirectory, buildID[:2], buildID[2:]+".debug"))
}

// openFile is an ELF file and its descriptor.
type openFile struct {
	*elffile.File
	handle *os.File
}

// openELF opens path, and reports whether it is a regular ELF file with a build ID. If so, the caller must close its handle.
func openELF(path string) (openFile, bool) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return openFile{}, false
	}
	handle, err := os.Open(path)
	if err != nil {
		return openFile{}, false
	}
	file, err := elffile.New(handle)
	if err != nil || file.BuildID() == "" {
		handle.Close()
		return openFile{}, false
	}
	return openFile{file, handle}, true
}

func (f openFile) hasSection(name string) bool {
	_, found := f.LookupSection(name)
	return found
}
