package debuginfo

import "github.com/roctap/roctap/internal/objfile/elffile"

// The DW_FORM encodings.
const (
	formAddr          = 0x01
	formBlock2        = 0x03
	formBlock4        = 0x04
	formData2         = 0x05
	formData4         = 0x06
	formData8         = 0x07
	formString        = 0x08
	formBlock         = 0x09
	formBlock1        = 0x0a
	formData1         = 0x0b
	formFlag          = 0x0c
	formSdata         = 0x0d
	formStrp          = 0x0e
	formUdata         = 0x0f
	formRefAddr       = 0x10
	formRef1          = 0x11
	formRef2          = 0x12
	formRef4          = 0x13
	formRef8          = 0x14
	formRefUdata      = 0x15
	formSecOffset     = 0x17
	formExprloc       = 0x18
	formFlagPresent   = 0x19
	formStrx          = 0x1a
	formAddrx         = 0x1b
	formRefSup4       = 0x1c
	formStrpSup       = 0x1d
	formData16        = 0x1e
	formLineStrp      = 0x1f
	formRefSig8       = 0x20
	formImplicitConst = 0x21
	formLoclistx      = 0x22
	formRnglistx      = 0x23
	formRefSup8       = 0x24
	formStrx1         = 0x25
	formStrx2         = 0x26
	formStrx3         = 0x27
	formStrx4         = 0x28
	formAddrx1        = 0x29
	formAddrx2        = 0x2a
	formAddrx3        = 0x2b
	formAddrx4        = 0x2c
	formGNURefAlt     = 0x1f20
	formGNUStrpAlt    = 0x1f21
)

// valueClass determines how the number of an [attributeValue] is interpreted.
type valueClass uint8

const (
	classNone valueClass = iota // absent, unused by this package, or in a supplementary file
	classConstant
	classAddress
	classAddressIndex
	classReference
	classUnitReference
	classRangeListIndex
	classInlineString // the offset of the string in the section that holds the value
	classString
	classLineString
	classStringIndex
)

// attributeValue is an attribute value as stored. Most are never used, so references are resolved on demand.
type attributeValue struct {
	class  valueClass
	number uint64
}

func (f unitFormat) readValue(c *elffile.Cursor, form uint64, implicitConstant int64) attributeValue {
	switch form {
	case formData1, formFlag:
		return attributeValue{classConstant, c.ReadUint(1)}
	case formData2, formData4, formData8:
		return attributeValue{classConstant, c.ReadUint(2 << (form - formData2))}
	case formUdata, formLoclistx:
		return attributeValue{classConstant, c.ReadULEB128()}
	case formSdata:
		return attributeValue{classConstant, uint64(c.ReadSLEB128())}
	case formImplicitConst:
		return attributeValue{classConstant, uint64(implicitConstant)}
	case formSecOffset:
		return attributeValue{classConstant, c.ReadUint(f.offsetSize)}
	case formAddr:
		return attributeValue{classAddress, c.ReadUint(addressSize)}
	case formAddrx:
		return attributeValue{classAddressIndex, c.ReadULEB128()}
	case formAddrx1, formAddrx2, formAddrx3, formAddrx4:
		return attributeValue{classAddressIndex, c.ReadUint(1 + form - formAddrx1)}
	case formRef1, formRef2, formRef4, formRef8:
		return attributeValue{classUnitReference, c.ReadUint(1 << (form - formRef1))}
	case formRefUdata:
		return attributeValue{classUnitReference, c.ReadULEB128()}
	case formRefAddr:
		if f.version == 2 {
			return attributeValue{classReference, c.ReadUint(addressSize)}
		}
		return attributeValue{classReference, c.ReadUint(f.offsetSize)}
	case formRnglistx:
		return attributeValue{classRangeListIndex, c.ReadULEB128()}
	case formString:
		position := c.Position
		c.ReadCString()
		return attributeValue{classInlineString, position}
	case formStrp:
		return attributeValue{classString, c.ReadUint(f.offsetSize)}
	case formLineStrp:
		return attributeValue{classLineString, c.ReadUint(f.offsetSize)}
	case formStrx:
		return attributeValue{classStringIndex, c.ReadULEB128()}
	case formStrx1, formStrx2, formStrx3, formStrx4:
		return attributeValue{classStringIndex, c.ReadUint(1 + form - formStrx1)}

	case formFlagPresent:
	case formBlock1:
		c.ConsumeBytes(c.ReadUint(1))
	case formBlock2:
		c.ConsumeBytes(c.ReadUint(2))
	case formBlock4:
		c.ConsumeBytes(c.ReadUint(4))
	case formBlock, formExprloc:
		c.ConsumeBytes(c.ReadULEB128())
	case formRefSup4:
		c.ConsumeBytes(4)
	case formRefSup8, formRefSig8:
		c.ConsumeBytes(8)
	case formData16:
		c.ConsumeBytes(16)
	case formStrpSup, formGNURefAlt, formGNUStrpAlt:
		c.ConsumeBytes(f.offsetSize)
	default:
		c.MarkFailed()
	}
	return attributeValue{}
}

// readString returns the string that v, an attribute value in .debug_info, refers to, or nil.
func (u *unit) readString(v attributeValue) []byte { return u.readStringFrom(u.info.info, v) }

func (u *unit) readStringFrom(section elffile.Cursor, v attributeValue) []byte {
	switch v.class {
	case classInlineString:
	case classString:
		section = u.info.str
	case classLineString:
		section = u.info.lineStr
	case classStringIndex:
		offset, ok := readArrayElement(u.info.strOffsets, u.root.strOffsetsBase, v.number, u.offsetSize)
		if !ok {
			return nil
		}
		section, v.number = u.info.str, offset
	default:
		return nil
	}
	section.ConsumeBytes(v.number)
	return section.ReadCString()
}

// resolveAddress returns the address that v refers to, or zero if there is none. Linkers also use zero for discarded
// code.
func (u *unit) resolveAddress(v attributeValue) uint64 {
	switch v.class {
	case classAddress:
		return v.number
	case classAddressIndex:
		address, _ := readArrayElement(u.info.addr, u.root.addrBase, v.number, addressSize)
		return address
	}
	return 0
}

// readArrayElement returns element index of the array at the offset base in section. size is the element size in bytes.
func readArrayElement(section elffile.Cursor, base attributeValue, index, size uint64) (uint64, bool) {
	section.ConsumeBytes(base.number + index*size)
	return section.ReadUint(size), !section.Failed && base.class == classConstant
}
