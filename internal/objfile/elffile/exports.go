package elffile

import (
	"debug/elf"
	"iter"
)

// maxListedSymbols bounds the dynamic symbols that [File.ExportedFunctions] reads.
const maxListedSymbols = 1 << 16

// ExportedFunctions yields the name and the address of each function that .dynsym defines, in every version.
func (f *File) ExportedFunctions() iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		section, ok := f.LookupSection(".dynsym")
		for index := int64(0); ok && index < min(section.Size()/elf.Sym64Size, maxListedSymbols); index++ {
			entry, err := f.readDynamicSymbol(uint32(index))
			if err != nil {
				return
			}
			isDefinedFunction := elf.ST_TYPE(entry[4]) == elf.STT_FUNC && elf.SectionIndex(byteOrder.Uint16(entry[6:])) != elf.SHN_UNDEF
			if isDefinedFunction && !yield(f.readDynamicString(uint64(byteOrder.Uint32(entry))), byteOrder.Uint64(entry[8:])) {
				return
			}
		}
	}
}
