package symbols

import (
	"hash/crc32"
	"io"
	"os"
	"path"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/elffile"
)

const (
	debugRoot = "/usr/lib/debug"
	// maxChecksumSize is the maximum size in bytes of a debug file that is verified by checksum because there is no
	// build ID.
	maxChecksumSize = 256 << 20
)

// findDebugFile searches the same paths as gdb for the separate debug file of file. It accepts only a file whose build
// ID matches or, if module has none, whose checksum does. It returns nil if there is no match.
func findDebugFile(file *elffile.File, module event.Module, open Opener) (*os.File, *elffile.File) {
	var candidatePaths []string
	buildID := module.BuildID
	if buildID != "" {
		candidatePaths = append(candidatePaths, path.Join(debugRoot, ".build-id", buildID[:2], buildID[2:]+".debug"))
	}
	name, checksum, hasDebugLink := readDebugLink(file)
	if directory := path.Dir(module.Path); hasDebugLink {
		candidatePaths = append(candidatePaths,
			path.Join(directory, name), path.Join(directory, ".debug", name), path.Join(debugRoot, directory, name))
	}
	for _, candidatePath := range candidatePaths {
		if candidatePath == module.Path {
			continue
		}
		handle, err := open(candidatePath)
		if err != nil {
			continue
		}
		if debugELF, err := elffile.New(handle); err == nil {
			if buildID != "" && debugELF.BuildID() == buildID || buildID == "" && hasChecksum(handle, checksum) {
				return handle, debugELF
			}
		}
		handle.Close()
	}
	return nil, nil
}

// readDebugLink returns the file name and the CRC-32 in the .gnu_debuglink section of file.
func readDebugLink(file *elffile.File) (name string, checksum uint32, ok bool) {
	const maxLinkSize = 4096
	section, ok := file.LookupSection(".gnu_debuglink")
	if !ok {
		return "", 0, false
	}
	data, _ := section.ReadContents(maxLinkSize)
	c := elffile.Cursor{Data: data}
	name = string(c.ReadCString())
	c.ConsumeBytes(-c.Position % 4)
	checksum = uint32(c.ReadUint(4))
	return name, checksum, !c.Failed && name != "" && !strings.Contains(name, "/")
}

func hasChecksum(file *os.File, expected uint32) bool {
	if stat, err := file.Stat(); err != nil || stat.Size() > maxChecksumSize {
		return false
	}
	hash := crc32.NewIEEE()
	_, err := io.Copy(hash, io.NewSectionReader(file, 0, maxChecksumSize))
	return err == nil && hash.Sum32() == expected
}
