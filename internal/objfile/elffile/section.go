package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"math"
)

const (
	maxSections          = 4096
	maxSectionNamesSize  = 1 << 20
	maxSectionNameLength = 64
)

// Section is an ELF section. Its reader returns the bytes as stored, which may be compressed.
type Section struct {
	*io.SectionReader
	Address      uint64
	isCompressed bool
}

// LookupSection returns the section called name. It returns false if that is absent or has no bytes in the file.
func (f *File) LookupSection(name string) (Section, bool) {
	section, ok := f.sections()[name]
	if ok {
		// Give each caller an independent read position.
		section.SectionReader = io.NewSectionReader(section.Outer())
	}
	return section, ok
}

// readSections returns the sections by name. Malformed section headers are treated as absent, since a program runs
// without them.
func (f *File) readSections() map[string]Section {
	if f.header.Shnum > maxSections || f.header.Shstrndx >= f.header.Shnum {
		return nil
	}
	headers, err := f.readTable[elf.Section64](f.header.Shoff, int(f.header.Shnum))
	if err != nil {
		return nil
	}
	nameTableHeader := headers[f.header.Shstrndx]
	nameTable, err := f.readAt(nameTableHeader.Off, min(nameTableHeader.Size, maxSectionNamesSize))
	if err != nil {
		return nil
	}
	sections := make(map[string]Section, len(headers))
	for _, h := range headers {
		if elf.SectionType(h.Type) == elf.SHT_NOBITS || int(h.Name) >= len(nameTable) || h.Off|h.Size > math.MaxInt64/2 {
			continue
		}
		name, _, _ := bytes.Cut(nameTable[h.Name:min(int(h.Name)+maxSectionNameLength, len(nameTable))], []byte{0})
		sections[string(name)] = Section{
			SectionReader: io.NewSectionReader(f.reader, int64(h.Off), int64(h.Size)),
			Address:       h.Addr,
			isCompressed:  elf.SectionFlag(h.Flags)&elf.SHF_COMPRESSED != 0,
		}
	}
	return sections
}

// ReadContents returns the section's decompressed bytes. It fails if their number exceeds limit.
func (s Section) ReadContents(limit int) ([]byte, error) {
	size, reader := uint64(s.Size()), io.Reader(io.NewSectionReader(s.Outer()))
	if s.isCompressed && size <= uint64(limit) {
		section, err := wrapCompressedSection(reader, size)
		if err != nil {
			return nil, err
		}
		size, reader = section.Size, section.Open()
	}
	if size > uint64(limit) {
		return nil, fmt.Errorf("section size of %d bytes exceeds the limit of %d bytes", size, limit)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(reader, data); err != nil {
		return nil, err
	}
	return data, nil
}

// wrapCompressedSection wraps the compressed section of size bytes in a synthetic ELF file. This reuses the zlib and
// zstd decoders of debug/elf without passing untrusted headers to that package, which enforces no limits.
func wrapCompressedSection(compressed io.Reader, size uint64) (*elf.Section, error) {
	var layout struct {
		File    elf.Header64
		Section elf.Section64
	}
	copy(layout.File.Ident[:], elf.ELFMAG+"\x02\x01\x01") // 64 bits, little-endian, version 1
	layout.File.Version = uint32(elf.EV_CURRENT)
	layout.File.Shoff, layout.File.Shentsize, layout.File.Shnum = uint64(binary.Size(layout.File)), uint16(binary.Size(layout.Section)), 1
	layout.Section = elf.Section64{Flags: uint64(elf.SHF_COMPRESSED), Off: uint64(binary.Size(layout)), Size: size}

	image := make([]byte, layout.Section.Off+size)
	if _, err := binary.Encode(image, byteOrder, layout); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(compressed, image[layout.Section.Off:]); err != nil {
		return nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return nil, err
	}
	return file.Sections[0], nil
}
