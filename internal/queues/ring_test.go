package queues

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/roctap/roctap/event"
)

// queueModel is a queue with several writers and a packet processor, which take random steps between any two reads.
type queueModel struct {
	fakeQueue
	random            *rand.Rand
	invalidatesHeader bool
	maxLag            uint64 // of the read index, in packets

	packets       []slot       // by index
	reserveTimes  []event.Time // by index
	writeProgress map[uint64]int
	consumedCount uint64
	stepCount     event.Time
}

func (m *queueModel) getReadIndex() uint64 { return m.memory.readWord(m.address + readIndexOffset) }

func (m *queueModel) reservePacket() {
	index := m.reserveSlot()
	content := newDispatchSlot(0x1000 + 64*index)
	if m.random.IntN(4) == 0 {
		content = newBarrierSlot(64 * m.random.Uint64N(2))
	}
	m.packets, m.reserveTimes, m.writeProgress[index] = append(m.packets, content), append(m.reserveTimes, m.stepCount), 0
}

// writePart writes the next part of a reserved packet: half of its body with an invalid header, the other half, or its header.
func (m *queueModel) writePart() {
	for index := m.consumedCount; index < uint64(len(m.packets)); index++ {
		progress, isUnwritten := m.writeProgress[index]
		if !isUnwritten || index-m.getReadIndex() >= m.slotCount || m.random.IntN(3) == 0 {
			continue
		}
		destination, content := m.getSlot(index), m.packets[index]
		switch m.writeProgress[index]++; progress {
		case 0:
			copy(destination[:32], content[:])
			destination[0] = typeInvalid
		case 1:
			copy(destination[32:], content[32:])
		default:
			destination[0] = content[0]
			delete(m.writeProgress, index)
		}
		return
	}
}

func (m *queueModel) consumePacket() {
	if _, isUnwritten := m.writeProgress[m.consumedCount]; !isUnwritten && m.consumedCount < uint64(len(m.packets)) {
		if m.invalidatesHeader {
			m.getSlot(m.consumedCount)[0] = typeInvalid
		}
		m.consumedCount++
	}
	if m.consumedCount-m.getReadIndex() >= m.random.Uint64N(m.maxLag+1) {
		m.memory.writeWords(m.address+readIndexOffset, m.consumedCount)
	}
}

func (m *queueModel) runSteps(stepCount int, canReserve bool) {
	for range stepCount {
		switch m.stepCount++; m.random.IntN(8) {
		case 0:
			if canReserve && len(m.writeProgress) < 3 {
				m.reservePacket()
			}
		case 1, 2:
			m.consumePacket()
		default:
			m.writePart()
		}
	}
}

func TestRingReaderNeverReportsWrongPacket(t *testing.T) {
	recordedCount, lostCount := 0, uint64(0)
	for seed := range uint64(120) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := &queueModel{
			fakeQueue: new(fakeMemory).addQueue(0, 8<<(seed%5), firstNode, ""), random: random,
			invalidatesHeader: seed%3 != 0, maxLag: seed % 4, writeProgress: map[uint64]int{},
		}
		maxSteps, canReserve := 4<<(seed%7), true
		c := &pollContext{now: func() event.Time { return m.stepCount }, read: func(address uint64, buffer []byte) bool {
			m.runSteps(random.IntN(maxSteps), canReserve)
			return m.memory.read(address, buffer)
		}}
		reader, output := newRingReader(m.queue, indexes{}, 0), ringOutput{}
		for pollCount := 0; canReserve || reader.nextIndex < uint64(len(m.packets)); pollCount++ {
			canReserve, c.startTime = pollCount < 100, m.stepCount
			queueHead, result := reader.poll(c, &output)
			if result != pollSucceeded {
				t.Fatalf("seed %d: poll returned result %d, expected success", seed, result)
			}
			if queueHead.kind == headDispatch && queueHead.packet != m.packets[queueHead.index].parsePacket() {
				t.Fatalf("seed %d: poll returned the head %+v, expected %+v", seed, queueHead, m.packets[queueHead.index].parsePacket())
			}
		}
		if err := m.checkOutput(&output); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		recordedCount, lostCount = recordedCount+len(output.dispatches), lostCount+output.lost.Count
	}
	if recordedCount == 0 || lostCount == 0 {
		t.Errorf("the polls recorded %d packets and lost %d, expected some of each", recordedCount, lostCount)
	}
}

// checkOutput checks that each record in output is right, and that the loss accounts for all other dispatches.
func (m *queueModel) checkOutput(output *ringOutput) error {
	for i, record := range output.dispatches {
		expected, reserveTime := m.packets[record.index].parsePacket(), m.reserveTimes[record.index]
		if record.packet != expected || i > 0 && record.index <= output.dispatches[i-1].index ||
			!record.enqueueTime.contains(timeRange{reserveTime, reserveTime}) {
			return fmt.Errorf("record %d is %+v, expected %+v once, reserved at %d", i, record, expected, reserveTime)
		}
	}
	dispatchCount := len(slices.DeleteFunc(slices.Clone(m.packets), func(content slot) bool { return content[0] != typeDispatch }))
	if total := len(output.dispatches) + int(output.lost.Count); total < dispatchCount || total > len(m.packets) {
		return fmt.Errorf("%d packets are recorded or lost, expected %d to %d", total, dispatchCount, len(m.packets))
	}
	return nil
}

func TestRingReaderCountsWrappedPacketsAsLost(t *testing.T) {
	const slotCount, packetCount = 64, 200
	q := new(fakeMemory).addQueue(0, slotCount, firstNode, "")
	for range packetCount {
		q.enqueuePacket(newDispatchSlot(0x1000))
		q.retirePackets(1)
	}
	var output ringOutput
	newRingReader(q.queue, indexes{}, 0).poll(&pollContext{read: q.memory.read, now: func() event.Time { return 1 }}, &output)
	if len(output.dispatches) != slotCount || output.lost.Count != packetCount-slotCount {
		t.Errorf("poll recorded %d packets and lost %d, expected %d and %d", len(output.dispatches), output.lost.Count, slotCount, packetCount-slotCount)
	}
}
