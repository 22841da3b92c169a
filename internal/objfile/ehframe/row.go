package ehframe

// Register is a DWARF register number: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, then r8 to r15.
type Register uint8

// The registers that unwinding uses.
const (
	RBX           Register = 3
	RBP           Register = 6
	RSP           Register = 7
	R12           Register = 12
	ReturnAddress Register = 16
	// CFA is not a DWARF register. As the base of a rule it denotes the value of [Row.CFA].
	CFA Register = 17
)

// RuleKind selects how a [Rule] is evaluated.
type RuleKind uint8

// The kinds of rule.
const (
	Unchanged   RuleKind = iota // the function has not saved the register
	Undefined                   // there is no value; for the return address, this marks a thread's root
	Computed                    // Base + Offset
	Saved                       // the eight bytes at Base + Offset, plus Addend
	Unsupported                 // an expression that has neither form
)

// Rule recovers a value of the caller's frame from the registers of the callee's.
type Rule struct {
	Kind RuleKind
	Base Register
	// IsRestored marks a saved register that the epilogue has already restored, releasing its slot. Compilers keep such
	// rules because the red zone preserves the slot, but a stack snapshot does not include the red zone.
	IsRestored bool
	Offset     int32
	Addend     int32
}

// Row describes the frame at one instruction.
type Row struct {
	// CFA, the canonical frame address, is the stack pointer just before the call that created the frame.
	CFA       Rule
	Registers [ReturnAddress + 1]Rule
	// IsSignalFrame marks a signal trampoline, whose "return address" is the instruction that was interrupted.
	IsSignalFrame bool
}

// newRule returns a rule of the given kind, or an Unsupported rule if base is invalid or offset or addend overflows an
// int32.
func newRule(kind RuleKind, base Register, offset, addend int64) Rule {
	if base > CFA || base == ReturnAddress || offset != int64(int32(offset)) || addend != int64(int32(addend)) {
		return Rule{Kind: Unsupported}
	}
	return Rule{Kind: kind, Base: base, Offset: int32(offset), Addend: int32(addend)}
}

// noRegister denotes any register that unwinding does not track.
const noRegister Register = 0xff

func toRegister(number uint64) Register {
	if number > uint64(ReturnAddress) {
		return noRegister
	}
	return Register(number)
}
