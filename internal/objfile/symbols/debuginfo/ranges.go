package debuginfo

import (
	"iter"
	"math"
)

// The DW_RLE entries of a range list.
const (
	rleBaseAddressx = 1
	rleStartxEndx   = 2
	rleStartxLength = 3
	rleOffsetPair   = 4
	rleBaseAddress  = 5
	rleStartEnd     = 6
	rleStartLength  = 7
)

// isDiscarded reports whether address is a tombstone value, which linkers assign to discarded code. Such code keeps its
// size, and would otherwise appear to overlap the code at the start of the file.
func isDiscarded(address uint64) bool { return address <= 1 || address > math.MaxInt64 }

// appendAddressRanges appends to addressRanges the ranges that e covers, each with ownerIndex.
func (u *unit) appendAddressRanges(addressRanges []addressRange, e *entry, ownerIndex int) []addressRange {
	addRange := func(start, end uint64) {
		if !isDiscarded(start) && start < end && u.info.chargeBudget(0, rangeCost+rowCost) {
			addressRanges = append(addressRanges, addressRange{start, end, ownerIndex})
		}
	}
	switch lowAddress := u.resolveAddress(e.lowPC); {
	case e.ranges.class != classNone:
		iterateRanges := u.iterateRangeList
		if u.version < 5 {
			iterateRanges = u.iterateLegacyRangeList
		}
		for start, end := range iterateRanges(e.ranges) {
			addRange(start, end)
		}
	case e.highPC.class == classConstant:
		addRange(lowAddress, lowAddress+e.highPC.number)
	default:
		addRange(lowAddress, u.resolveAddress(e.highPC))
	}
	return addressRanges
}

// iterateLegacyRangeList yields the ranges of rangeList from .debug_ranges, which DWARF 5 replaced.
func (u *unit) iterateLegacyRangeList(rangeList attributeValue) iter.Seq2[uint64, uint64] {
	return func(yield func(start, end uint64) bool) {
		base, isBaseDiscarded := u.resolveAddress(u.root.lowPC), false
		for c := u.info.ranges.WithOffset(rangeList.number); u.info.chargeBudget(1, 0); {
			switch start, end := c.ReadUint(addressSize), c.ReadUint(addressSize); {
			case c.Failed || start|end == 0:
				return
			case start == math.MaxUint64:
				base, isBaseDiscarded = end, end != 0 && isDiscarded(end) // a base of zero selects absolute addresses
			case !isBaseDiscarded && !yield(base+start, base+end):
				return
			}
		}
	}
}

// iterateRangeList yields the ranges of rangeList from .debug_rnglists.
func (u *unit) iterateRangeList(rangeList attributeValue) iter.Seq2[uint64, uint64] {
	return func(yield func(start, end uint64) bool) {
		if rangeList.class == classRangeListIndex {
			offset, ok := readArrayElement(u.info.rngLists, u.root.rngListsBase, rangeList.number, u.offsetSize)
			if !ok {
				return
			}
			rangeList.number = u.root.rngListsBase.number + offset
		}
		c := u.info.rngLists.WithOffset(rangeList.number)
		readIndexedAddress := func() uint64 { return u.resolveAddress(attributeValue{classAddressIndex, c.ReadULEB128()}) }
		for base := u.resolveAddress(u.root.lowPC); u.info.chargeBudget(1, 0); {
			var start, end uint64
			switch c.ReadUint8() {
			case rleBaseAddressx:
				base = readIndexedAddress()
			case rleBaseAddress:
				base = c.ReadUint(addressSize)
			case rleOffsetPair:
				if start, end = base+c.ReadULEB128(), base+c.ReadULEB128(); isDiscarded(base) {
					continue
				}
			case rleStartxEndx:
				start, end = readIndexedAddress(), readIndexedAddress()
			case rleStartEnd:
				start, end = c.ReadUint(addressSize), c.ReadUint(addressSize)
			case rleStartxLength:
				start = readIndexedAddress()
				end = start + c.ReadULEB128()
			case rleStartLength:
				start = c.ReadUint(addressSize)
				end = start + c.ReadULEB128()
			default: // zero ends the list
				return
			}
			if c.Failed || !yield(start, end) {
				return
			}
		}
	}
}
