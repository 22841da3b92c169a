package symbols

import (
	"bufio"
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"io"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

const (
	maxSymbols = 2 << 20 // per table; further symbols are ignored
	// maxOverlappingSymbols is the maximum number of aliases and nested symbols that a lookup examines.
	maxOverlappingSymbols = 64
)

// symbol is the address range of a function. Its name is read from the file on demand, by its symbol table index.
type symbol struct {
	address uint64
	size    uint32
	index   uint32
}

func (s symbol) containsAddress(address uint64) bool { return address-s.address < uint64(s.size) }

// rawSymbol is an [elf.Sym64] as it is stored.
type rawSymbol [elf.Sym64Size]byte

func (r *rawSymbol) nameOffset() int64 { return int64(binary.LittleEndian.Uint32(r[0:])) }
func (r *rawSymbol) isLocal() bool     { return elf.ST_BIND(r[4]) == elf.STB_LOCAL }
func (r *rawSymbol) address() uint64   { return binary.LittleEndian.Uint64(r[8:]) }
func (r *rawSymbol) size() uint64      { return binary.LittleEndian.Uint64(r[16:]) }

func (r *rawSymbol) isDefinedFunction() bool {
	kind, section := elf.ST_TYPE(r[4]), elf.SectionIndex(binary.LittleEndian.Uint16(r[6:]))
	return (kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC) && section != elf.SHN_UNDEF
}

// symbolTable is .symtab or .dynsym.
type symbolTable struct {
	entries, names elffile.Section
	isLoaded       bool
	functions      []symbol // sorted by address
}

func newSymbolTable(file *elffile.File, entrySection, nameSection string) *symbolTable {
	entries, hasEntries := file.LookupSection(entrySection)
	names, hasNames := file.LookupSection(nameSection)
	return &symbolTable{entries: entries, names: names, isLoaded: !hasEntries || !hasNames}
}

func (t *symbolTable) loadFunctions() {
	t.isLoaded = true
	var raw rawSymbol
	reader := bufio.NewReaderSize(t.entries, 64<<10)
	for index := range uint32(maxSymbols) {
		if _, err := io.ReadFull(reader, raw[:]); err != nil {
			break
		}
		if raw.isDefinedFunction() && raw.size() <= math.MaxUint32 {
			t.functions = append(t.functions, symbol{raw.address(), uint32(raw.size()), index})
		}
	}
	slices.SortFunc(t.functions, func(a, b symbol) int { return cmp.Compare(a.address, b.address) })
}

// findName returns the name of the nearest symbol that starts at or before address and satisfies matches, or "".
func (t *symbolTable) findName(address uint64, matches func(symbol) bool) string {
	if !t.isLoaded {
		t.loadFunctions()
	}
	upperBound := sort.Search(len(t.functions), func(i int) bool { return t.functions[i].address > address })
	var aliases []alias
	var aliasAddress uint64
	for _, s := range slices.Backward(t.functions[max(upperBound-maxOverlappingSymbols, 0):upperBound]) {
		if len(aliases) > 0 && s.address != aliasAddress {
			break
		}
		if !matches(s) {
			continue
		}
		if a := t.readAlias(s); a.name != "" {
			aliases, aliasAddress = append(aliases, a), s.address
		}
	}
	if len(aliases) == 0 {
		return ""
	}
	return slices.MinFunc(aliases, func(a, b alias) int {
		return cmp.Or(cmp.Compare(a.computeRank(), b.computeRank()), cmp.Compare(len(a.name), len(b.name)), cmp.Compare(b.name, a.name))
	}).name
}

// alias is one of the names of a function.
type alias struct {
	name    string
	isLocal bool
}

// computeRank orders aliases by preference, lowest first: global before local, then by the number of leading underscores, so
// that malloc is preferred to __libc_malloc.
func (a alias) computeRank() int {
	underscoreCount := len(a.name) - len(strings.TrimLeft(a.name, "_"))
	if a.isLocal {
		return maxSymbolLength + underscoreCount
	}
	return underscoreCount
}

func (t *symbolTable) readAlias(s symbol) alias {
	var raw rawSymbol
	if _, err := t.entries.ReadAt(raw[:], int64(s.index)*elf.Sym64Size); err != nil {
		return alias{}
	}
	for _, size := range []int{256, maxSymbolLength} {
		buffer := make([]byte, size)
		n, _ := t.names.ReadAt(buffer, raw.nameOffset())
		// In .symtab, a version follows the name after an @.
		if end := bytes.IndexAny(buffer[:n], "\x00@"); end >= 0 {
			return alias{string(buffer[:end]), raw.isLocal()}
		}
	}
	return alias{}
}
