package elffile

import "bytes"

// maxCStringLength is the maximum number of bytes searched for a string's NUL terminator.
const maxCStringLength = 64 << 10

// Cursor decodes the little-endian and variable-length values of ELF and DWARF. Failure is sticky: it empties Data, so
// one check of Failed covers all earlier reads.
type Cursor struct {
	Data     []byte
	Position uint64 // the address or offset of Data[0]
	Failed   bool
}

// MarkFailed marks the data as malformed. All later reads fail.
func (c *Cursor) MarkFailed() { c.Data, c.Failed = nil, true }

// WithOffset returns a copy of c that is advanced by offset bytes.
func (c Cursor) WithOffset(offset uint64) Cursor {
	c.ConsumeBytes(offset)
	return c
}

// ConsumeBytes advances c by size bytes, and returns a cursor over those bytes.
func (c *Cursor) ConsumeBytes(size uint64) Cursor {
	if c.Failed || size > uint64(len(c.Data)) {
		c.MarkFailed()
		return *c
	}
	consumed := Cursor{Data: c.Data[:size], Position: c.Position}
	c.Data, c.Position = c.Data[size:], c.Position+size
	return consumed
}

// ReadUint8 reads one byte.
func (c *Cursor) ReadUint8() byte {
	if len(c.Data) == 0 {
		c.MarkFailed()
		return 0
	}
	b := c.Data[0]
	c.Data, c.Position = c.Data[1:], c.Position+1
	return b
}

// ReadUint reads an unsigned integer of size bytes, at most eight.
func (c *Cursor) ReadUint(size uint64) (value uint64) {
	for i, b := range c.ConsumeBytes(size).Data {
		value |= uint64(b) << (8 * i)
	}
	return value
}

// ReadInt reads a signed integer of size bytes, at most eight.
func (c *Cursor) ReadInt(size uint64) int64 { return signExtend(c.ReadUint(size), 8*uint(size)) }

// ReadULEB128 reads an unsigned LEB128 number.
func (c *Cursor) ReadULEB128() uint64 {
	value, _ := c.readLEB128()
	return value
}

// ReadSLEB128 reads a signed LEB128 number.
func (c *Cursor) ReadSLEB128() int64 { return signExtend(c.readLEB128()) }

func (c *Cursor) readLEB128() (value uint64, bitCount uint) {
	for ; bitCount < 64; bitCount += 7 {
		b := c.ReadUint8()
		value |= uint64(b&0x7f) << bitCount
		if b&0x80 == 0 {
			return value, min(bitCount+7, 64)
		}
	}
	c.MarkFailed()
	return 0, 64
}

func signExtend(value uint64, bitCount uint) int64 {
	return int64(value<<(64-bitCount)) >> (64 - bitCount)
}

// ReadCString reads a NUL-terminated string of up to 64 KiB. The result aliases Data and excludes the terminator.
func (c *Cursor) ReadCString() []byte {
	length := bytes.IndexByte(c.Data[:min(len(c.Data), maxCStringLength)], 0)
	if length < 0 {
		c.MarkFailed()
		return nil
	}
	return c.ConsumeBytes(uint64(length) + 1).Data[:length]
}
