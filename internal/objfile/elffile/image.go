package elffile

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
)

// maxExportNamesSize bounds the total size of the names that [File.ListExports] returns, which can overlap in the file.
const maxExportNamesSize = MaxReadSize

// NewLoaded is like [New] for a library that the dynamic loader has mapped at loadBias. Offset 0 of r is that address.
func NewLoaded(r io.ReaderAt, loadBias uint64) (*File, error) {
	f, err := parseFile(r, elf.EM_X86_64, true)
	if err != nil {
		return nil, err
	}
	for tag, value := range f.dynamic {
		if value >= loadBias { // glibc relocates the addresses in the dynamic segment
			f.dynamic[tag] = value - loadBias
		}
	}
	return f, nil
}

// NewCodeObject is like [New] for an AMD GPU code object. If isLoaded is set, r is its loaded image instead of its file.
func NewCodeObject(r io.ReaderAt, isLoaded bool) (*File, error) {
	f, err := parseFile(r, elf.EM_AMDGPU, isLoaded)
	if errors.Is(err, ErrFormat) {
		return nil, errors.New("not an AMD GPU code object")
	}
	return f, err
}

// ListExports returns the dynamic symbols that the file defines, by name. It reads each table once, and needs DT_HASH for the
// number of symbols.
func (f *File) ListExports() (map[string]Symbol, error) {
	hashAddress, hasHashTable := f.dynamic[elf.DT_HASH]
	symbolCount, isRead := f.readUint32Element(hashAddress, 1)
	if !hasHashTable || !isRead {
		return nil, errors.New("read the symbol count: DT_HASH is missing or unreadable")
	}
	entries, err := f.Read(f.dynamic[elf.DT_SYMTAB], uint64(symbolCount)*elf.Sym64Size)
	if err != nil {
		return nil, fmt.Errorf("read %d dynamic symbols: %w", symbolCount, err)
	}
	names, err := f.Read(f.dynamic[elf.DT_STRTAB], f.dynamic[elf.DT_STRSZ])
	if err != nil {
		return nil, fmt.Errorf("read the dynamic string table: %w", err)
	}
	exports, namesSize := map[string]Symbol{}, 0
	for ; len(entries) > 0; entries = entries[elf.Sym64Size:] {
		name, _, isTerminated := bytes.Cut(names[min(int(byteOrder.Uint32(entries)), len(names)):], []byte{0})
		if namesSize += len(name); namesSize > maxExportNamesSize {
			return nil, fmt.Errorf("the names of the dynamic symbols exceed the limit of %d bytes", maxExportNamesSize)
		}
		if isTerminated && elf.SectionIndex(byteOrder.Uint16(entries[6:])) != elf.SHN_UNDEF {
			exports[string(name)] = Symbol{Address: byteOrder.Uint64(entries[8:]), Size: byteOrder.Uint64(entries[16:])}
		}
	}
	return exports, nil
}
