package unwind

import (
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
)

// Instruction patterns that identify frames that the call-frame information does not describe.
const (
	endbr64       = "\xf3\x0f\x1e\xfa"
	startContext  = "\x48\x89\xdc\x48\x8b\x3c\x24" // mov %rbx,%rsp; mov (%rsp),%rdi: glibc's __start_context
	startLoader   = "\x48\x89\xe7\xe8"             // mov %rsp,%rdi; call: the entry of glibc's loader
	jumpViaSlot   = "\xff\x25"
	pushSlot      = "\xff\x35"
	pushImmediate = "\x68"
	jumpRelative  = "\xe9"
)

type ruleKey struct {
	table    *ehframe.Table
	address  uint64 // see [Frame.InstructionAddress]
	isReturn bool
}

// unwindRule describes how to unwind a frame at one instruction. row applies unless stopReason is set.
type unwindRule struct {
	row        ehframe.Row
	stopReason StopReason
	// hasSyntheticReturn marks a return address that the kernel or makecontext wrote, and that no call pushed.
	hasSyntheticReturn bool
}

func readUnwindRule(key ruleKey) *unwindRule {
	if key.table == nil {
		return &unwindRule{stopReason: StopNoUnwindInfo}
	}
	file := key.table.File()
	row, found := key.table.FindRow(key.address)
	switch {
	case row.IsSignalFrame:
		return &unwindRule{row: row, hasSyntheticReturn: true}
	case key.isReturn && hasCodePrefix(file, key.address+1, startContext):
		return &unwindRule{stopReason: StopRoot, hasSyntheticReturn: true}
	case key.isReturn && !isAfterCall(file, key.address+1):
		// Some assembly code changes the stack pointer without CFI, so its "return address" is an arbitrary value.
		return &unwindRule{stopReason: StopInvalidFrame}
	case row.Registers[ehframe.ReturnAddress].Kind == ehframe.Undefined, isUnmarkedRoot(key.table, key.address):
		return &unwindRule{stopReason: StopRoot}
	case found:
		return &unwindRule{row: row}
	}
	if frameSize, ok := computePLTFrameSize(file, key.address); ok {
		row.CFA = ehframe.Rule{Kind: ehframe.Computed, Base: ehframe.RSP, Offset: frameSize}
		row.Registers[ehframe.ReturnAddress] = ehframe.Rule{Kind: ehframe.Saved, Base: ehframe.CFA, Offset: -slotSize}
		return &unwindRule{row: row}
	}
	return &unwindRule{stopReason: StopNoUnwindInfo}
}

// hasCodePrefix reports whether the instructions at address begin with prefix, after an optional endbr64.
func hasCodePrefix(file *elffile.File, address uint64, prefix string) bool {
	codeBytes, _ := file.ReadUpTo(address, uint64(len(endbr64)+len(prefix)))
	return strings.HasPrefix(strings.TrimPrefix(string(codeBytes), endbr64), prefix)
}

// isAfterCall reports whether the bytes that end at address decode as a call instruction.
func isAfterCall(file *elffile.File, address uint64) bool {
	// Prefixes can be ignored: without them, a call has 2 to 7 bytes and still decodes as a call.
	for _, size := range []int{5, 6, 2, 3, 7, 4} {
		codeBytes, _ := file.Read(address-uint64(size), uint64(size))
		if len(codeBytes) == 0 || codeBytes[0] != 0xe8 && codeBytes[0] != 0xff {
			continue
		}
		if inst, err := x86asm.Decode(codeBytes, 64); err == nil && inst.Op == x86asm.CALL && inst.Len == size {
			return true
		}
	}
	return false
}

// isUnmarkedRoot reports whether address is in __start_context or in the loader's entry point, the two root frames
// whose return address glibc does not mark as undefined.
func isUnmarkedRoot(table *ehframe.Table, address uint64) bool {
	const maxLoaderEntrySize = 128
	file := table.File()
	if start, _, ok := table.FindFunction(address); ok {
		return hasCodePrefix(file, start, startContext)
	}
	if address-file.EntryPoint() >= maxLoaderEntrySize || !hasCodePrefix(file, file.EntryPoint(), startLoader) {
		return false
	}
	// The loader's entry point has no FDE, so it is taken to extend to the next function that has one.
	for pc := file.EntryPoint(); pc < address; pc++ {
		if _, _, ok := table.FindFunction(pc); ok {
			return false
		}
	}
	return true
}

// computePLTFrameSize returns the frame size in bytes at address in a PLT, for which lld emits no call-frame
// information. An entry jumps through its GOT slot. If the slot is not bound yet, the entry pushes a relocation index
// and jumps to the PLT header, which pushes one more word.
func computePLTFrameSize(file *elffile.File, address uint64) (int32, bool) {
	const headerSize = 16
	for _, sectionName := range []string{".plt", ".plt.sec", ".plt.got", ".iplt"} {
		section, ok := file.LookupSection(sectionName)
		offset := address - section.Address
		switch {
		case !ok || offset >= uint64(section.Size()):
		case offset < headerSize && hasCodePrefix(file, section.Address, pushSlot):
			if hasCodePrefix(file, address, pushSlot) {
				return 2 * slotSize, true
			}
			return 3 * slotSize, hasCodePrefix(file, address, jumpViaSlot)
		case hasCodePrefix(file, address, jumpViaSlot), hasCodePrefix(file, address, pushImmediate):
			return slotSize, true
		case hasCodePrefix(file, address, jumpRelative):
			return 2 * slotSize, true
		}
	}
	return 0, false
}
