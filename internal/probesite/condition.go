package probesite

// Condition is a truth table over the CPU's flags. Bit n is its value when bits 0 to 4 of n are CF, PF, ZF, SF and OF.
type Condition uint32

// Each of these conditions is true when the corresponding flag is set.
const (
	carrySet    Condition = 0xaaaaaaaa
	paritySet   Condition = 0xcccccccc
	zeroSet     Condition = 0xf0f0f0f0
	signSet     Condition = 0xff00ff00
	overflowSet Condition = 0xffff0000
)

// newCondition returns the condition under which the conditional jump branch does not continue at address.
func newCondition(branch instruction, address uint64) Condition {
	opcode := branch.bytes[0]
	if opcode == 0x0f {
		opcode = branch.bytes[1]
	}
	// Bits 1 to 3 of the opcode select the condition, and bit 0 negates it.
	takenCondition := [...]Condition{
		overflowSet, carrySet, zeroSet, carrySet | zeroSet,
		signSet, paritySet, signSet ^ overflowSet, zeroSet | (signSet ^ overflowSet),
	}[opcode>>1&7]
	if opcode&1 != 0 {
		takenCondition = ^takenCondition
	}
	if address == branch.target {
		return ^takenCondition
	}
	return takenCondition
}
