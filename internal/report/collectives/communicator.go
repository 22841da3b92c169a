package collectives

import "github.com/roctap/roctap/event"

const (
	destroyFunction = "ncclCommDestroy"
	sendFunction    = "ncclSend"
)

type communicator struct {
	id           event.Maybe[uint64]
	rankCount    event.Maybe[int] // unknown unless all calls agree
	members      map[memberKey]*member
	functions    map[string]*Totals
	exceedsLimit bool
}

type memberKey struct {
	rank    event.Maybe[int]
	process *process // set only if the rank or its communicator is unknown
}

// member is one rank of one communicator.
type member struct {
	rank              event.Maybe[int]
	process           *process
	totals            Totals
	firstCallTime     event.Time
	channels          map[channelKey]*channel
	hasUncountedBytes bool // the outcome or the size of a call is unknown
	isUnaligned       bool // a call had no sequence number, or came from another process
	// collectiveCountAtDestroy is known once the rank has entered ncclCommDestroy.
	collectiveCountAtDestroy event.Maybe[uint64]
}

type direction uint8

const (
	directionCollective direction = iota
	directionSend
	directionReceive
)

// channelKey identifies the calls of a rank that are numbered together. Its zero value identifies the collectives.
type channelKey struct {
	direction direction
	peer      int
}

// channel holds the calls with one channelKey. A nil channel is empty.
type channel struct {
	callCount    uint64
	nextSequence uint64
	windowSize   uint64
	window       []entry // the latest calls, indexed by sequence number modulo windowSize
}

type entry struct {
	Operation
	sequence uint64
	start    event.Time
}

func getChannelKey(call *event.Call) channelKey {
	switch {
	case !call.Collective.IsPointToPoint:
		return channelKey{}
	case call.Function == sendFunction:
		return channelKey{directionSend, call.Collective.Peer.Value}
	}
	return channelKey{directionReceive, call.Collective.Peer.Value}
}

// isEmptyCollective reports whether call is a collective of zero elements. RCCL ignores it, so it needs no counterpart.
func isEmptyCollective(call *event.Call) bool {
	return !call.Collective.IsPointToPoint && !call.Collective.Sequence.Known && call.Bytes == event.Known[uint64](0)
}

func (c *communicator) addFunctionCall(call *event.Call) {
	totals := c.functions[call.Function]
	if totals == nil {
		if len(c.functions) == maxFunctionCount {
			return
		}
		totals = &Totals{}
		c.functions[call.Function] = totals
	}
	totals.addCall(call)
}

// addEntry adds newEntry. Entries may arrive in any order.
func (c *channel) addEntry(newEntry entry) {
	c.callCount++
	c.nextSequence = max(c.nextSequence, newEntry.sequence+1)
	index := int(newEntry.sequence % c.windowSize)
	if missingCount := index + 1 - len(c.window); missingCount > 0 {
		c.window = append(c.window, make([]entry, missingCount)...)
	}
	if newEntry.sequence >= c.window[index].sequence {
		c.window[index] = newEntry
	}
}

func (c *channel) getCallCount() uint64 {
	if c == nil {
		return 0
	}
	return c.callCount
}

// getOldestSequence returns the lowest sequence number in the window.
func (c *channel) getOldestSequence() uint64 {
	if c == nil {
		return 0
	}
	return c.callCount - min(c.callCount, c.windowSize)
}

// findEntry returns the entry with sequence, or nil if it is not in the window.
func (c *channel) findEntry(sequence uint64) *entry {
	if sequence >= c.getCallCount() {
		return nil
	}
	if index := int(sequence % c.windowSize); index < len(c.window) && c.window[index].sequence == sequence {
		return &c.window[index]
	}
	return nil
}

// isAligned reports whether every call of the rank since the creation of its communicator is in its channels, once.
func (m *member) isAligned() bool {
	for _, calls := range m.channels {
		if calls.callCount != calls.nextSequence {
			return false
		}
	}
	destroyCount := m.collectiveCountAtDestroy
	return !m.isUnaligned && (!destroyCount.Known || destroyCount.Value == m.channels[channelKey{}].getCallCount())
}

// hasGap reports whether a gap overlaps the time from the rank's first call.
func (m *member) hasGap() bool {
	return max(m.process.gapEnd, m.process.recording.gapEnd) >= m.firstCallTime
}

func (m *member) hasExitedWithoutDestroy() bool {
	return m.process.exitTime != 0 && !m.collectiveCountAtDestroy.Known
}
