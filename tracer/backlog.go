package tracer

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"unsafe"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/budget"
	"github.com/roctap/roctap/internal/probe"
)

// A burst of calls is faster than any consumer that writes to disk, so up to 64 MiB of records are queued between the
// reader and the merger. When that queue is full the ring buffer fills, and BPF counts the records that it drops.
const (
	chunkSize        = 64 << 10
	maxBacklogChunks = 1024
)

// recordWords holds any record of the events ring buffer. A call is the largest.
type recordWords [unsafe.Sizeof(probe.Call{}) / 8]uint64

// chunk is a delta-encoded sequence of records. A busy thread's record differs from the previous one of its size in
// little more than its times, so only the changed words are stored. That compresses by a factor of 5.
type chunk struct {
	data        []byte
	lastByClass [3]recordWords  // the previous record of each size class
	windows     []budget.Window // of the records of this chunk and of later ones

	// No call in a later chunk ends before endWatermark, or starts before startWatermark. Zero means no bound.
	endWatermark, startWatermark event.Time
}

// An encoded record begins with a varint: its size class in the low classBits, and then a bit mask of its changed words.
const (
	classBits = 2
	_         = uint(64 - classBits - len(recordWords{})) // fails to compile if the mask is too small
)

// getSizeClass returns 0 if rawRecord is a call with a submission, 1 if it is a call without, and otherwise 2.
func getSizeClass(rawRecord []byte) uint64 {
	switch uintptr(len(rawRecord)) {
	case unsafe.Offsetof(probe.Call{}.Copy) + unsafe.Sizeof(probe.Call{}.Copy):
		return 0
	case unsafe.Offsetof(probe.Call{}.Copy) + unsafe.Offsetof(probe.Call{}.Copy.Submission):
		return 1
	}
	return 2
}

func (c *chunk) addRecord(rawRecord []byte) {
	record, sizeClass := probe.Decode[recordWords](rawRecord), getSizeClass(rawRecord)
	previousRecord := &c.lastByClass[sizeClass]
	var mask uint64
	for i := range record {
		if record[i] != previousRecord[i] {
			mask |= 1 << i
		}
	}
	c.data = binary.AppendUvarint(c.data, mask<<classBits|sizeClass)
	for ; mask != 0; mask &= mask - 1 {
		c.data = binary.NativeEndian.AppendUint64(c.data, record[bits.TrailingZeros64(mask)])
	}
	*previousRecord = record
}

func (c *chunk) isFull() bool {
	return len(c.data)+binary.MaxVarintLen64+len(recordWords{})*8 > chunkSize
}

// iterateRecords yields the records in order, padded with zeros. Each is valid until the next is yielded.
func (c *chunk) iterateRecords() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		clear(c.lastByClass[:])
		for data := c.data; len(data) > 0; {
			header, headerSize := binary.Uvarint(data)
			record := &c.lastByClass[header%(1<<classBits)]
			data = data[headerSize:]
			for mask := header >> classBits; mask != 0; data, mask = data[8:], mask&(mask-1) {
				record[bits.TrailingZeros64(mask)] = binary.NativeEndian.Uint64(data)
			}
			if !yield(probe.Bytes(record)) {
				return
			}
		}
	}
}
