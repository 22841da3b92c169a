package ehframe

import "github.com/roctap/roctap/internal/objfile/elffile"

// maxRecordSize is the maximum size in bytes of a CIE or an FDE, which bounds the time to compute one row.
const maxRecordSize = 256 << 10

// cie is a Common Information Entry, which holds the parameters shared by many FDEs.
type cie struct {
	codeAlignment       uint64
	dataAlignment       int64
	addressEncoding     byte
	hasAugmentationData bool
	isSignalFrame       bool
	initialInstructions elffile.Cursor
}

// fde is a Frame Description Entry, whose instructions define the rows of one function.
type fde struct {
	cie
	start, end   uint64
	instructions elffile.Cursor
}

// parseFDE parses the FDE at address, and its CIE. readRecord returns the body of the length-prefixed record at a given
// address.
func parseFDE(readRecord func(address uint64) elffile.Cursor, address uint64) (fde, bool) {
	c := readRecord(address)
	bodyAddress := c.Position
	cieOffset := c.ReadUint(4)
	if cieOffset == 0 {
		return fde{}, false
	}
	commonEntry, ok := parseCIE(readRecord(bodyAddress - cieOffset))
	start := readEncodedPointer(&c, commonEntry.addressEncoding)
	end := start + readEncodedValue(&c, commonEntry.addressEncoding)
	if commonEntry.hasAugmentationData {
		c.ConsumeBytes(c.ReadULEB128())
	}
	return fde{commonEntry, start, end, c}, ok && !c.Failed && start < end
}

func parseCIE(c elffile.Cursor) (cie, bool) {
	const maxAugmentationLength = len("zPLRS")
	id, version := c.ReadUint(4), c.ReadUint8()
	var augmentation []byte
	for letter := c.ReadUint8(); letter != 0; letter = c.ReadUint8() {
		if augmentation = append(augmentation, letter); len(augmentation) > maxAugmentationLength {
			return cie{}, false
		}
	}
	entry := cie{codeAlignment: c.ReadULEB128(), dataAlignment: c.ReadSLEB128()}
	if id != 0 || version != 1 && version != 3 || Register(c.ReadUint8()) != ReturnAddress {
		return cie{}, false
	}
	augmentationData := elffile.Cursor{}
	for i, letter := range augmentation {
		switch {
		case letter == 'z' && i == 0:
			entry.hasAugmentationData, augmentationData = true, c.ConsumeBytes(c.ReadULEB128())
		case letter == 'R':
			entry.addressEncoding = augmentationData.ReadUint8()
		case letter == 'P': // the personality routine
			readEncodedValue(&augmentationData, augmentationData.ReadUint8())
		case letter == 'L': // the encoding of the exception table's address
			augmentationData.ReadUint8()
		case letter == 'S':
			entry.isSignalFrame = true
		default:
			return cie{}, false
		}
	}
	entry.initialInstructions = c
	return entry, !c.Failed && !augmentationData.Failed
}
