package ehframe

import "github.com/roctap/roctap/internal/objfile/elffile"

// The DW_EH_PE encodings. The low four bits select the format, and the high four the base that the value is relative
// to.
const (
	encodingPointer = 0x00
	encodingULEB    = 0x01
	encodingUint16  = 0x02
	encodingUint32  = 0x03
	encodingUint64  = 0x04
	encodingSLEB    = 0x09
	encodingInt16   = 0x0a
	encodingInt32   = 0x0b
	encodingInt64   = 0x0c
	encodingFormat  = 0x0f

	encodingAbsolute     = 0x00
	encodingPCRelative   = 0x10
	encodingDataRelative = 0x30
)

// readEncodedValue reads a value in the format that encoding selects, without adding its base.
func readEncodedValue(c *elffile.Cursor, encoding byte) uint64 {
	switch encoding & encodingFormat {
	case encodingPointer, encodingUint64, encodingInt64:
		return c.ReadUint(8)
	case encodingUint32:
		return c.ReadUint(4)
	case encodingUint16:
		return c.ReadUint(2)
	case encodingInt32:
		return uint64(c.ReadInt(4))
	case encodingInt16:
		return uint64(c.ReadInt(2))
	case encodingULEB:
		return c.ReadULEB128()
	case encodingSLEB:
		return uint64(c.ReadSLEB128())
	}
	c.MarkFailed()
	return 0
}

// readEncodedPointer reads an absolute or PC-relative address. It marks c as failed for any other encoding.
func readEncodedPointer(c *elffile.Cursor, encoding byte) uint64 {
	switch fieldAddress := c.Position; encoding &^ encodingFormat {
	case encodingAbsolute:
		return readEncodedValue(c, encoding)
	case encodingPCRelative:
		return fieldAddress + readEncodedValue(c, encoding)
	}
	c.MarkFailed()
	return 0
}
