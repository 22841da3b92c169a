package queues

import (
	"encoding/hex"
	"testing"
)

// newSlotFromHex returns the slot that starts with the bytes in hexText.
func newSlotFromHex(t testing.TB, hexText string) (content slot) {
	t.Helper()
	if _, err := hex.Decode(content[:], []byte(hexText)); err != nil {
		t.Fatal(err)
	}
	return content
}

func TestParsePacketIgnoresInvalidatedHeader(t *testing.T) {
	const zeroWord = "0000000000000000"
	for name, test := range map[string]struct {
		content  slot
		expected packetKind
	}{
		"dispatch":              {newDispatchSlot(0x7f0000000840), packetDispatch},
		"barrier":               {newBarrierSlot(0), packetFence},
		"barrier with a signal": {newBarrierSlot(0x7f0000000040), packetDependency},
		"cache flush":           {newSlotFromHex(t, "00000100003f02c000d0ffff"), packetFence},
		"value barrier":         {newSlotFromHex(t, "000102000000000080f41ff4117d0000"+zeroWord+zeroWord+"02"), packetDependency},
		// HIP 6.3.3 wrote this one.
		"value barrier with uninitialized fields": {newSlotFromHex(t, "000102004a560000"+zeroWord+zeroWord+zeroWord+zeroWord+"03"), packetFence},
		"misaligned kernel":                       {newDispatchSlot(0x7f0000000844), packetUnrecognized},
		"another vendor format":                   {newSlotFromHex(t, "0000030040000100"+zeroWord+zeroWord+zeroWord+"4008"), packetUnrecognized},
	} {
		for _, packetType := range []byte{test.content[0], typeInvalid} {
			test.content[0] = packetType
			if actual := test.content.parsePacket().kind; actual != test.expected {
				t.Errorf("parsePacket(%s, type %d) has kind %d, expected %d", name, packetType, actual, test.expected)
			}
		}
	}
}

func FuzzParsePacket(f *testing.F) {
	dispatch := newDispatchSlot(0x1000)
	f.Add(dispatch[:])
	f.Fuzz(func(t *testing.T, data []byte) {
		var content slot
		copy(content[:], data)
		parsed := content.parsePacket()
		if content[0] == typeDispatch && !parsed.mayBeDispatch() || (parsed.kind == packetDispatch) != (parsed.kernelObject != 0) {
			t.Errorf("parsePacket(%x) = %+v, expected a kernel only in a dispatch, and no barrier with a dispatch's header", content, parsed)
		}
	})
}

// FuzzSnapshotQueues overwrites part of a valid process, at any offset of any mapping.
func FuzzSnapshotQueues(f *testing.F) {
	for mappingIndex := range 6 {
		for _, offset := range []uint16{0, 24, 56, 96, 128, 256, 516, pageSize + 32, pageSize + 516} {
			f.Add(uint8(mappingIndex), offset, []byte{0xff, 0xff, 0xff, 0x7f})
		}
	}
	f.Fuzz(func(t *testing.T, mappingIndex uint8, offset uint16, data []byte) {
		memory := &fakeMemory{}
		kernels := newFakeLoader(memory).loadKernels("gemm")
		memory.addQueue(0, 64, firstNode, "").enqueuePacket(newDispatchSlot(kernels[0]))
		content := memory.contents[int(mappingIndex)%len(memory.contents)]
		copy(content[int(offset)%len(content):], data)
		for _, snapshot := range snapshotQueues(memory.read, memory.mappings, func() nodeTable { return nil }) {
			if snapshot.Depth > maxSlotCount+maxWriterExcess || snapshot.Head != HeadKernel && snapshot.Kernel.Name != "" {
				t.Errorf("snapshotQueues returned %+v, expected a possible depth, and a name only for a kernel", snapshot)
			}
		}
	})
}
