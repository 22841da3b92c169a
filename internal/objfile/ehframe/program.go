package ehframe

import "github.com/roctap/roctap/internal/objfile/elffile"

// The DW_CFA instructions. The first three hold an operand in their low six bits.
const (
	cfaAdvanceLoc = 0x40
	cfaOffset     = 0x80
	cfaRestore    = 0xc0
	cfaOperand    = 0x3f

	cfaNop              = 0x00
	cfaSetLoc           = 0x01
	cfaAdvanceLoc1      = 0x02
	cfaAdvanceLoc2      = 0x03
	cfaAdvanceLoc4      = 0x04
	cfaOffsetExtended   = 0x05
	cfaRestoreExtended  = 0x06
	cfaUndefined        = 0x07
	cfaSameValue        = 0x08
	cfaRegister         = 0x09
	cfaRememberState    = 0x0a
	cfaRestoreState     = 0x0b
	cfaDefCFA           = 0x0c
	cfaDefCFARegister   = 0x0d
	cfaDefCFAOffset     = 0x0e
	cfaDefCFAExpression = 0x0f
	cfaExpression       = 0x10
	cfaOffsetExtendedSF = 0x11
	cfaDefCFASF         = 0x12
	cfaDefCFAOffsetSF   = 0x13
	cfaValOffset        = 0x14
	cfaValOffsetSF      = 0x15
	cfaValExpression    = 0x16
	cfaGNUArgsSize      = 0x2e
)

const maxRememberedStates = 64

// rowState is a row under construction.
type rowState struct {
	Row
	// The operands of the last register-and-offset CFA rule persist across an expression rule, because assembly code
	// may later redefine only one of them.
	cfaBase   Register
	cfaOffset int64
	// inRedZone marks the registers whose slot was already below the stack pointer when they were saved.
	inRedZone [ReturnAddress + 1]bool
}

// interpreter executes the instructions of an FDE up to the address target.
type interpreter struct {
	cie
	rowState
	location, target uint64
	initialRow       Row
	rememberedStates []rowState
}

// computeRow returns the row for the instruction at address, or false if the entry is malformed or defines no CFA.
func (e fde) computeRow(address uint64) (Row, bool) {
	interp := interpreter{cie: e.cie, location: e.start, target: address, IsSignalFrame: e.isSignalFrame}
	if !interp.executeProgram(e.initialInstructions) {
		return Row{}, false
	}
	interp.initialRow = interp.Row
	if !interp.executeProgram(e.instructions) || interp.CFA.Kind == Unchanged {
		return Row{}, false
	}
	for r, rule := range interp.Registers[:ReturnAddress] {
		interp.Registers[r].IsRestored = interp.isBelowStackPointer(rule) && !interp.inRedZone[r]
	}
	return interp.Row, true
}

func (interp *interpreter) executeProgram(c elffile.Cursor) bool {
	for len(c.Data) > 0 && interp.location <= interp.target {
		switch op := c.ReadUint8(); op &^ cfaOperand {
		case cfaAdvanceLoc:
			interp.location += uint64(op&cfaOperand) * interp.codeAlignment
		case cfaOffset:
			interp.setRule(uint64(op&cfaOperand), interp.newCFARelativeRule(Saved, int64(c.ReadULEB128())))
		case cfaRestore:
			interp.restoreRule(uint64(op & cfaOperand))
		default:
			interp.executeExtendedOpcode(op, &c)
		}
	}
	return !c.Failed
}

func (interp *interpreter) executeExtendedOpcode(op byte, c *elffile.Cursor) {
	switch op {
	case cfaNop:
	case cfaGNUArgsSize:
		c.ReadULEB128()
	case cfaSetLoc:
		interp.location = readEncodedPointer(c, interp.addressEncoding)
	case cfaAdvanceLoc1, cfaAdvanceLoc2, cfaAdvanceLoc4:
		interp.location += c.ReadUint(1<<(op-cfaAdvanceLoc1)) * interp.codeAlignment

	case cfaDefCFA:
		interp.defineCFA(toRegister(c.ReadULEB128()), int64(c.ReadULEB128()))
	case cfaDefCFASF:
		interp.defineCFA(toRegister(c.ReadULEB128()), c.ReadSLEB128()*interp.dataAlignment)
	case cfaDefCFARegister:
		interp.defineCFA(toRegister(c.ReadULEB128()), interp.cfaOffset)
	case cfaDefCFAOffset:
		interp.setCFAOffset(int64(c.ReadULEB128()))
	case cfaDefCFAOffsetSF:
		interp.setCFAOffset(c.ReadSLEB128() * interp.dataAlignment)
	case cfaDefCFAExpression:
		interp.CFA = evaluateExpression(c.ConsumeBytes(c.ReadULEB128()), interp.target).toRule()

	case cfaUndefined:
		interp.setRule(c.ReadULEB128(), Rule{Kind: Undefined})
	case cfaSameValue:
		interp.setRule(c.ReadULEB128(), Rule{Kind: Unchanged})
	case cfaRegister:
		interp.setRule(c.ReadULEB128(), newRule(Computed, toRegister(c.ReadULEB128()), 0, 0))
	case cfaOffsetExtended:
		interp.setRule(c.ReadULEB128(), interp.newCFARelativeRule(Saved, int64(c.ReadULEB128())))
	case cfaOffsetExtendedSF:
		interp.setRule(c.ReadULEB128(), interp.newCFARelativeRule(Saved, c.ReadSLEB128()))
	case cfaValOffset:
		interp.setRule(c.ReadULEB128(), interp.newCFARelativeRule(Computed, int64(c.ReadULEB128())))
	case cfaValOffsetSF:
		interp.setRule(c.ReadULEB128(), interp.newCFARelativeRule(Computed, c.ReadSLEB128()))
	case cfaExpression:
		interp.setRule(c.ReadULEB128(), evaluateExpression(c.ConsumeBytes(c.ReadULEB128()), interp.target, term{base: CFA}).addLoad().toRule())
	case cfaValExpression:
		interp.setRule(c.ReadULEB128(), evaluateExpression(c.ConsumeBytes(c.ReadULEB128()), interp.target, term{base: CFA}).toRule())
	case cfaRestoreExtended:
		interp.restoreRule(c.ReadULEB128())

	case cfaRememberState:
		if interp.rememberedStates = append(interp.rememberedStates, interp.rowState); len(interp.rememberedStates) > maxRememberedStates {
			c.MarkFailed()
		}
	case cfaRestoreState:
		lastIndex := len(interp.rememberedStates) - 1
		if lastIndex < 0 {
			c.MarkFailed()
			return
		}
		interp.rowState, interp.rememberedStates = interp.rememberedStates[lastIndex], interp.rememberedStates[:lastIndex]
	default:
		c.MarkFailed()
	}
}

func (interp *interpreter) defineCFA(base Register, offset int64) {
	interp.cfaBase, interp.cfaOffset = base, offset
	interp.CFA = newRule(Computed, base, offset, 0)
}

// setCFAOffset sets the offset of the CFA rule. As in libgcc, an expression rule remains in effect.
func (interp *interpreter) setCFAOffset(offset int64) {
	if interp.cfaOffset = offset; interp.CFA.Kind == Computed {
		interp.defineCFA(interp.cfaBase, offset)
	}
}

func (interp *interpreter) newCFARelativeRule(kind RuleKind, factoredOffset int64) Rule {
	return newRule(kind, CFA, factoredOffset*interp.dataAlignment, 0)
}

func (interp *interpreter) setRule(registerNumber uint64, rule Rule) {
	if r := toRegister(registerNumber); r != noRegister {
		interp.Registers[r], interp.inRedZone[r] = rule, interp.isBelowStackPointer(rule)
	}
}

func (interp *interpreter) restoreRule(registerNumber uint64) {
	if r := toRegister(registerNumber); r != noRegister {
		interp.setRule(registerNumber, interp.initialRow.Registers[r])
	}
}

func (s *rowState) isBelowStackPointer(rule Rule) bool {
	return s.CFA.Kind == Computed && s.CFA.Base == RSP &&
		rule.Kind == Saved && rule.Base == CFA && int64(s.CFA.Offset)+int64(rule.Offset) < 0
}
