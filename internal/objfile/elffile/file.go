// Package elffile reads an x86-64 ELF file on demand, fetching only the bytes that each query needs.
//
// Except in [File.LookupSection] it uses only the program headers, as the dynamic loader does. The file may be malformed, and
// may be truncated while it is open. A [File] is safe for concurrent use.
package elffile

import (
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
)

// MaxReadSize is the largest size in bytes that [File.Read] accepts.
const MaxReadSize = 64 << 20

const (
	maxProgramHeaders = 1024
	maxNotesSize      = 64 << 10
)

// ErrFormat is returned for a file that is not an x86-64 executable or shared library.
var ErrFormat = errors.New("not an x86-64 ELF executable or library")

var byteOrder = binary.LittleEndian

// File is an executable, a shared library or a separate debug file. Addresses are link-time addresses, which exclude
// the load bias.
type File struct {
	reader        io.ReaderAt
	header        elf.Header64
	segments      []Segment
	notes         []elf.Prog64
	ehFrameHeader Segment
	dynamic       map[elf.DynTag]uint64
	sections      func() map[string]Section
}

// Segment is a range of the file that the loader maps.
type Segment struct {
	Address    uint64
	Offset     uint64
	FileSize   uint64
	MemorySize uint64
	Flags      elf.ProgFlag
}

// New parses the ELF header and the program headers from r, which must stay open while the result is in use.
func New(r io.ReaderAt) (*File, error) { return parseFile(r, elf.EM_X86_64, false) }

// parseFile is [New] for machine. If isLoaded is set, the offsets of r are addresses instead of file offsets.
func parseFile(r io.ReaderAt, machine elf.Machine, isLoaded bool) (*File, error) {
	f := &File{reader: r}
	f.sections = sync.OnceValue(f.readSections)
	header, err := f.readAt(0, uint64(binary.Size(f.header)))
	if errors.Is(err, io.EOF) {
		return nil, ErrFormat
	}
	if err != nil {
		return nil, err
	}
	if _, err := binary.Decode(header, byteOrder, &f.header); err != nil || !isSupported(&f.header, machine) {
		return nil, ErrFormat
	}
	programHeaders, err := f.readTable[elf.Prog64](f.header.Phoff, int(f.header.Phnum))
	if err != nil {
		return nil, fmt.Errorf("read %d program headers: %w", f.header.Phnum, err)
	}
	for _, p := range programHeaders {
		if isLoaded {
			p.Off = p.Vaddr
		}
		segment := Segment{p.Vaddr, p.Off, p.Filesz, p.Memsz, elf.ProgFlag(p.Flags)}
		switch elf.ProgType(p.Type) {
		case elf.PT_LOAD:
			f.segments = append(f.segments, segment)
		case elf.PT_NOTE:
			f.notes = append(f.notes, p)
		case elf.PT_GNU_EH_FRAME:
			f.ehFrameHeader = segment
		case elf.PT_DYNAMIC:
			if f.dynamic != nil {
				continue
			}
			if f.dynamic, err = f.readDynamicSegment(segment); err != nil {
				return nil, fmt.Errorf("read dynamic segment: %w", err)
			}
		}
	}
	return f, nil
}

func isSupported(h *elf.Header64, machine elf.Machine) bool {
	return string(h.Ident[:len(elf.ELFMAG)]) == elf.ELFMAG &&
		elf.Class(h.Ident[elf.EI_CLASS]) == elf.ELFCLASS64 &&
		elf.Machine(h.Machine) == machine &&
		(elf.Type(h.Type) == elf.ET_EXEC || elf.Type(h.Type) == elf.ET_DYN) &&
		int(h.Phentsize) == binary.Size(elf.Prog64{}) && h.Phnum <= maxProgramHeaders
}

// EntryPoint returns the address of the entry point, or zero if there is none.
func (f *File) EntryPoint() uint64 { return f.header.Entry }

// Segments returns the loadable segments. The caller must not modify the result.
func (f *File) Segments() []Segment { return f.segments }

// EHFrameHeader returns the segment that holds .eh_frame_hdr, or false if there is none.
func (f *File) EHFrameHeader() (Segment, bool) { return f.ehFrameHeader, f.ehFrameHeader.FileSize != 0 }

// AddressToOffset converts address to a file offset. It returns false if address is not file-backed, as in .bss.
func (f *File) AddressToOffset(address uint64) (uint64, bool) {
	offset, availableSize := f.translateAddress(address)
	return offset, availableSize != 0
}

// OffsetToAddress converts the file offset offset to an address. It returns false if no loadable segment contains offset.
func (f *File) OffsetToAddress(offset uint64) (uint64, bool) {
	for _, s := range f.segments {
		if offset >= s.Offset && offset-s.Offset < s.FileSize {
			return s.Address + (offset - s.Offset), true
		}
	}
	return 0, false
}

// translateAddress returns the file offset of address, and the number of file bytes from there to the end of its
// segment.
func (f *File) translateAddress(address uint64) (offset, availableSize uint64) {
	for _, s := range f.segments {
		if segmentOffset := address - s.Address; address >= s.Address && segmentOffset < s.FileSize {
			return s.Offset + segmentOffset, s.FileSize - segmentOffset
		}
	}
	return 0, 0
}

// Read returns exactly size bytes at address. They must lie in one segment.
func (f *File) Read(address, size uint64) ([]byte, error) {
	offset, availableSize := f.translateAddress(address)
	if size > availableSize {
		return nil, fmt.Errorf("read %d bytes at address %#x: the range is not in a loadable segment", size, address)
	}
	return f.readAt(offset, size)
}

// ReadUpTo is like [File.Read], but stops at the end of the segment.
func (f *File) ReadUpTo(address, size uint64) ([]byte, error) {
	_, availableSize := f.translateAddress(address)
	return f.Read(address, min(size, max(availableSize, 1)))
}

func (f *File) readAt(offset, size uint64) ([]byte, error) {
	if size > MaxReadSize || offset > math.MaxInt64-MaxReadSize {
		return nil, fmt.Errorf("read %d bytes at offset %#x: the size or the offset exceeds the limit", size, offset)
	}
	data := make([]byte, size)
	if n, err := f.reader.ReadAt(data, int64(offset)); n < len(data) {
		return nil, fmt.Errorf("read %d bytes at offset %#x: %w", size, offset, err)
	}
	return data, nil
}

func (f *File) readTable[T any](offset uint64, entryCount int) ([]T, error) {
	table := make([]T, entryCount)
	data, err := f.readAt(offset, uint64(binary.Size(table)))
	if err != nil {
		return nil, err
	}
	_, err = binary.Decode(data, byteOrder, table)
	return table, err
}

// BuildID returns the GNU build ID in hexadecimal, or "" if there is none.
func (f *File) BuildID() string {
	const (
		headerSize  = 12
		typeBuildID = 3
		maxIDSize   = 64
	)
	for _, p := range f.notes {
		notes, err := f.readAt(p.Off, min(p.Filesz, maxNotesSize))
		if err != nil {
			continue
		}
		alignmentMask := uint64(3)
		if p.Align == 8 {
			alignmentMask = 7
		}
		for len(notes) >= headerSize {
			nameEnd := headerSize + uint64(byteOrder.Uint32(notes))
			descriptorStart := (nameEnd + alignmentMask) &^ alignmentMask
			descriptorEnd := descriptorStart + uint64(byteOrder.Uint32(notes[4:]))
			if descriptorEnd > uint64(len(notes)) {
				break
			}
			if byteOrder.Uint32(notes[8:]) == typeBuildID && string(notes[headerSize:nameEnd]) == "GNU\x00" && descriptorEnd-descriptorStart <= maxIDSize {
				return hex.EncodeToString(notes[descriptorStart:descriptorEnd])
			}
			notes = notes[min((descriptorEnd+alignmentMask)&^alignmentMask, uint64(len(notes))):]
		}
	}
	return ""
}
