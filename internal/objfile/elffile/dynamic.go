package elffile

import (
	"bytes"
	"debug/elf"
	"iter"
)

const (
	maxDynamicEntries = 4096
	maxHashChain      = 4096
	maxRelocations    = 1 << 20 // per table, excluding relative relocations
	maxNameLength     = 4096

	dynamicEntrySize = 16
	relocationSize   = 24
)

// Symbol is the address and the size in bytes of a function or a variable.
type Symbol struct {
	Address uint64
	Size    uint64
}

func (f *File) readDynamicSegment(segment Segment) (map[elf.DynTag]uint64, error) {
	data, err := f.readAt(segment.Offset, min(segment.FileSize, maxDynamicEntries*dynamicEntrySize))
	if err != nil {
		return nil, err
	}
	valuesByTag := make(map[elf.DynTag]uint64, 32)
	for ; len(data) >= dynamicEntrySize && elf.DynTag(byteOrder.Uint64(data)) != elf.DT_NULL; data = data[dynamicEntrySize:] {
		valuesByTag[elf.DynTag(byteOrder.Uint64(data))] = byteOrder.Uint64(data[8:])
	}
	return valuesByTag, nil
}

// Soname returns the file's DT_SONAME, or "" if it has none.
func (f *File) Soname() string {
	offset, ok := f.dynamic[elf.DT_SONAME]
	if !ok {
		return ""
	}
	return f.readDynamicString(offset)
}

// LookupExport returns the dynamic symbol called name that the file defines, in its default version if it has several.
// Thread-local variables and indirect functions are excluded, because their symbol values are not their addresses.
func (f *File) LookupExport(name string) (Symbol, bool) {
	candidates := f.iterateSysVChain(name)
	if _, ok := f.dynamic[elf.DT_GNU_HASH]; ok {
		candidates = f.iterateGNUChain(name)
	}
	var matchedEntry []byte
	for index := range candidates {
		entry, err := f.readDynamicSymbol(index)
		if err != nil || f.readDynamicString(uint64(byteOrder.Uint32(entry))) != name ||
			elf.SectionIndex(byteOrder.Uint16(entry[6:])) == elf.SHN_UNDEF {
			continue
		}
		matchedEntry = entry
		if !f.isHiddenVersion(index) {
			break
		}
	}
	if matchedEntry == nil || elf.ST_TYPE(matchedEntry[4]) == elf.STT_TLS || elf.ST_TYPE(matchedEntry[4]) == elf.STT_GNU_IFUNC {
		return Symbol{}, false
	}
	return Symbol{Address: byteOrder.Uint64(matchedEntry[8:]), Size: byteOrder.Uint64(matchedEntry[16:])}, true
}

// iterateGNUChain yields the indexes of the symbols that have the same GNU hash as name.
func (f *File) iterateGNUChain(name string) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		hash := uint32(5381)
		for _, c := range []byte(name) {
			hash = hash*33 + uint32(c)
		}
		tableAddress := f.dynamic[elf.DT_GNU_HASH]
		header, err := f.Read(tableAddress, 16)
		if err != nil || byteOrder.Uint32(header) == 0 {
			return
		}
		bucketCount, firstHashedIndex, bloomWordCount := byteOrder.Uint32(header), byteOrder.Uint32(header[4:]), byteOrder.Uint32(header[8:])
		bucketsAddress := tableAddress + 16 + 8*uint64(bloomWordCount)
		chainsAddress := bucketsAddress + 4*uint64(bucketCount)
		firstIndex, ok := f.readUint32Element(bucketsAddress, hash%bucketCount)
		if !ok || firstIndex == 0 || firstIndex < firstHashedIndex {
			return
		}
		for i := range uint32(maxHashChain) {
			// The lowest bit of a chain entry marks the end of the chain; the other bits are the symbol's hash.
			chainEntry, ok := f.readUint32Element(chainsAddress, firstIndex+i-firstHashedIndex)
			if !ok || chainEntry|1 == hash|1 && !yield(firstIndex+i) || chainEntry&1 != 0 {
				return
			}
		}
	}
}

// iterateSysVChain yields the indexes of the symbols in name's bucket of the System V hash table.
func (f *File) iterateSysVChain(name string) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		var hash uint32
		for _, c := range []byte(name) {
			hash = hash<<4 + uint32(c)
			hash = (hash ^ hash>>24&0xf0) & 0x0fffffff
		}
		tableAddress, hasTable := f.dynamic[elf.DT_HASH]
		bucketCount, ok := f.readUint32Element(tableAddress, 0)
		if !hasTable || !ok || bucketCount == 0 {
			return
		}
		bucketsAddress := tableAddress + 8
		index, ok := f.readUint32Element(bucketsAddress, hash%bucketCount)
		for i := 0; i < maxHashChain && ok && index != 0 && yield(index); i++ {
			index, ok = f.readUint32Element(bucketsAddress+4*uint64(bucketCount), index)
		}
	}
}

func (f *File) isHiddenVersion(index uint32) bool {
	versionsAddress, ok := f.dynamic[elf.DT_VERSYM]
	if !ok {
		return false
	}
	version, err := f.Read(versionsAddress+2*uint64(index), 2)
	return err == nil && elf.VersionIndex(byteOrder.Uint16(version)).IsHidden()
}

// LookupSlotSymbol returns the name of the symbol whose address the loader stores at address, such as the GOT slot of a PLT
// entry.
func (f *File) LookupSlotSymbol(address uint64) (string, bool) {
	// Skip the relative relocations, which come first and have no symbol. A large library has megabytes of them.
	relativeSize := min(f.dynamic[elf.DT_RELACOUNT]*relocationSize, f.dynamic[elf.DT_RELASZ])
	tables := []struct{ start, size uint64 }{
		{f.dynamic[elf.DT_JMPREL], f.dynamic[elf.DT_PLTRELSZ]},
		{f.dynamic[elf.DT_RELA] + relativeSize, f.dynamic[elf.DT_RELASZ] - relativeSize}, //nolint:misspell // the tag's name
	}
	for _, table := range tables {
		relocations, err := f.Read(table.start, min(table.size, maxRelocations*relocationSize))
		if err != nil {
			continue
		}
		for ; len(relocations) >= relocationSize; relocations = relocations[relocationSize:] {
			if byteOrder.Uint64(relocations) != address {
				continue
			}
			entry, err := f.readDynamicSymbol(elf.R_SYM64(byteOrder.Uint64(relocations[8:])))
			if addend := byteOrder.Uint64(relocations[16:]); err != nil || addend != 0 {
				return "", false
			}
			name := f.readDynamicString(uint64(byteOrder.Uint32(entry)))
			return name, name != ""
		}
	}
	return "", false
}

func (f *File) readDynamicSymbol(index uint32) ([]byte, error) {
	return f.Read(f.dynamic[elf.DT_SYMTAB]+uint64(index)*elf.Sym64Size, elf.Sym64Size)
}

// readDynamicString returns the string at offset in the dynamic string table, or "" if it is unreadable or too long.
func (f *File) readDynamicString(offset uint64) string {
	for _, size := range []uint64{128, maxNameLength} {
		data, _ := f.ReadUpTo(f.dynamic[elf.DT_STRTAB]+offset, size)
		if stringBytes, _, isTerminated := bytes.Cut(data, []byte{0}); isTerminated {
			return string(stringBytes)
		}
	}
	return ""
}

// readUint32Element returns element index of the uint32 array at arrayAddress.
func (f *File) readUint32Element(arrayAddress uint64, index uint32) (uint32, bool) {
	data, err := f.Read(arrayAddress+4*uint64(index), 4)
	if err != nil {
		return 0, false
	}
	return byteOrder.Uint32(data), true
}
