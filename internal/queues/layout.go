package queues

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
)

// readFunc fills buffer from address in a process, and reports whether it could.
type readFunc func(address uint64, buffer []byte) bool

// readWords returns wordCount 64-bit words at address, or nil if they cannot be read.
func (read readFunc) readWords(address uint64, wordCount int) []uint64 {
	buffer, words := make([]byte, 8*wordCount), make([]uint64, wordCount)
	if !read(address, buffer) {
		return nil
	}
	for i := range words {
		words[i] = byteOrder.Uint64(buffer[8*i:])
	}
	return words
}

var byteOrder = binary.LittleEndian

const (
	pageSize       = 4096
	descriptorSize = 140 // the part of amd_queue_t that is read
	packetSize     = 64
	maxSlotCount   = 1 << 17 // the runtime's limit
)

// descriptor is the fields of an amd_queue_t that never change. It identifies a queue within its process.
type descriptor struct {
	id             uint64 // the runtime numbers its queues from zero, and reuses no number
	ringAddress    uint64
	doorbellSignal uint64
	slotCount      uint64
}

// indexes is the progress of a queue. Both count packets, and never wrap.
type indexes struct {
	read  uint64 // the packets below it have been consumed
	write uint64 // the packets below it have been reserved, but may not have been written
}

// parseDescriptor parses data, and reports whether it is an initialized amd_queue_t.
func parseDescriptor(data *[descriptorSize]byte) (_ descriptor, _ indexes, isValid bool) {
	const featureKernelDispatch, readIndexOffset = 1, 128
	parsedDescriptor := descriptor{
		ringAddress: byteOrder.Uint64(data[8:]), doorbellSignal: byteOrder.Uint64(data[16:]),
		slotCount: uint64(byteOrder.Uint32(data[24:])), id: byteOrder.Uint64(data[32:]),
	}
	isValid = byteOrder.Uint32(data[4:]) == featureKernelDispatch && byteOrder.Uint32(data[136:]) == readIndexOffset &&
		bits.OnesCount64(parsedDescriptor.slotCount) == 1 && parsedDescriptor.slotCount <= maxSlotCount && parsedDescriptor.id != math.MaxUint64
	return parsedDescriptor, indexes{read: byteOrder.Uint64(data[readIndexOffset:]), write: byteOrder.Uint64(data[56:])}, isValid
}

// slot is the content of one slot of a ring.
type slot [packetSize]byte

// Two values of a packet's first byte.
const (
	typeInvalid  = 1
	typeDispatch = 2
)

func (s *slot) hasValidHeader() bool { return s[0] != typeInvalid }

type packetKind uint8

const (
	packetUnrecognized packetKind = iota // may be a dispatch in a vendor's format
	packetDispatch
	packetDependency // a barrier that waits for a signal
	packetFence      // a barrier that waits only for earlier packets, or a cache flush
)

// packet is what is retained of a slot. Only a [packetDispatch] has other fields than kind.
type packet struct {
	kernelObject  uint64 // the address of the kernel descriptor
	arguments     uint64
	gridSize      [3]uint32
	workgroupSize [3]uint16
	kind          packetKind
}

func (p *packet) mayBeDispatch() bool {
	return p.kind == packetDispatch || p.kind == packetUnrecognized
}

// parsePacket classifies s by its body, since the header of a consumed packet is invalid.
func (s *slot) parsePacket() packet {
	const pm4IndirectBuffer, barrierConditionCount = 0xc0023f00, 4
	if dispatch, isDispatch := s.parseDispatch(); isDispatch {
		return dispatch
	}
	var dependencies []byte
	switch firstField := byteOrder.Uint32(s[4:]); {
	case s[0] == typeDispatch:
		return packet{}
	case firstField == pm4IndirectBuffer: // a cache flush
	case byteOrder.Uint32(s[32:]) < barrierConditionCount && (firstField != 0 || s[2] != 0):
		// AMD's barrier on a value has its condition in place of the kernel. HIP 6.3 leaves its reserved fields uninitialized.
		dependencies = s[8:16]
	case firstField == 0: // reserved in a standard barrier, and the workgroup size of a dispatch
		dependencies = s[8:48]
	default:
		return packet{}
	}
	if slices.ContainsFunc(dependencies, func(value byte) bool { return value != 0 }) {
		return packet{kind: packetDependency}
	}
	return packet{kind: packetFence}
}

// parseDispatch parses s as a kernel dispatch, and reports whether all of its fields allow that.
func (s *slot) parseDispatch() (_ packet, isDispatch bool) {
	const maxWorkgroupSize, kernelAlignment = 1024, 64
	parsedPacket := packet{kind: packetDispatch, kernelObject: byteOrder.Uint64(s[32:]), arguments: byteOrder.Uint64(s[40:])}
	workItemCount := uint64(1)
	for i := range 3 {
		parsedPacket.workgroupSize[i], parsedPacket.gridSize[i] = byteOrder.Uint16(s[4+2*i:]), byteOrder.Uint32(s[12+4*i:])
		workItemCount *= uint64(parsedPacket.workgroupSize[i])
	}
	return parsedPacket, (s[0] == typeDispatch || s[0] == typeInvalid) && 0 < workItemCount && workItemCount <= maxWorkgroupSize &&
		parsedPacket.kernelObject != 0 && parsedPacket.kernelObject%kernelAlignment == 0
}
