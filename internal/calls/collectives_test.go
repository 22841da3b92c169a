package calls_test

import (
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/probe"
)

const (
	communicatorAddress = 0x7000
	float32Type         = 7
)

// An rcclStep is a call on one communicator.
type rcclStep struct {
	function string
	// modifyRecord changes the record from that of a successful call of one element, with peer 1.
	modifyRecord     func(*callstest.Fixture, *probe.Call)
	expectedSequence int // -1 if unknown
}

func sendRCCLCall(fixture *callstest.Fixture, step rcclStep) callstest.CallKey {
	record := fixture.BeginCall(callstest.StreamA)
	*record.Collective() = probe.CollectivePayload{Communicator: communicatorAddress, ElementCount: 1, DataType: float32Type, Peer: 1, Hash: 0xabc, RankCount: 4}
	if step.modifyRecord != nil {
		step.modifyRecord(fixture, &record)
	}
	return fixture.EndCall(step.function, &record)
}

func TestCollectiveSequenceNumbers(t *testing.T) {
	const creation, allReduce = "ncclCommInitRank", "ncclAllReduce"
	setStatus := func(status int32) func(*callstest.Fixture, *probe.Call) {
		return func(_ *callstest.Fixture, record *probe.Call) { record.Status = status }
	}
	setEmpty := func(_ *callstest.Fixture, record *probe.Call) { record.Collective().ElementCount = 0 }
	setOtherPeer := func(_ *callstest.Fixture, record *probe.Call) { record.Collective().Peer = 2 }
	setOtherHash := func(_ *callstest.Fixture, record *probe.Call) { record.Collective().Hash++ }
	loseRecord := func(fixture *callstest.Fixture, _ *probe.Call) { fixture.LossCount++ }
	for name, steps := range map[string][]rcclStep{
		"separate series": {
			{creation, nil, 0}, {allReduce, nil, 0}, {"ncclSend", nil, 0}, {"ncclSend", setOtherPeer, 0}, {"ncclRecv", nil, 0},
			{"ncclBroadcast", setOtherPeer, 1}, {"ncclSend", nil, 1},
		},
		"empty calls":     {{creation, nil, 0}, {allReduce, setEmpty, -1}, {"ncclAllToAllv", setEmpty, 0}, {"ncclSend", setEmpty, 0}, {allReduce, nil, 1}},
		"late attach":     {{allReduce, nil, -1}},
		"failed creation": {{creation, setStatus(2), 0}, {allReduce, nil, -1}},
		"nonblocking":     {{creation, setStatus(7), 0}, {allReduce, setStatus(7), 0}, {allReduce, nil, 1}},
		"failed call":     {{creation, nil, 0}, {allReduce, setStatus(4), -1}, {allReduce, nil, -1}},
		"loss":            {{creation, nil, 0}, {allReduce, nil, 0}, {allReduce, loseRecord, -1}, {allReduce, nil, -1}, {creation, nil, 0}, {allReduce, nil, 0}},
		"reused address":  {{creation, nil, 0}, {allReduce, nil, 0}, {allReduce, setOtherHash, -1}},
		"destruction":     {{creation, nil, 0}, {allReduce, nil, 0}, {"ncclCommDestroy", nil, 1}, {allReduce, nil, -1}},
	} {
		fixture := callstest.NewFixture()
		for index, step := range steps {
			key := sendRCCLCall(fixture, step)
			if step.function == creation {
				continue
			}
			var expected event.Maybe[uint64]
			if step.expectedSequence >= 0 {
				expected = event.Known(uint64(step.expectedSequence))
			}
			if actual := fixture.RequireCall(t, key).Collective.Sequence; actual != expected {
				t.Errorf("%s: HandleRecord gave step %d, %s, the sequence number %v, expected %v", name, index, step.function, actual, expected)
			}
		}
	}
}

func TestUnreadableCollectiveArgumentsAreUnknown(t *testing.T) {
	const unreadable = probe.Unreadable
	for _, payload := range []probe.CollectivePayload{
		{ElementCount: unreadable, DataType: 0, Peer: unreadable, Hash: unreadable, Rank: unreadable, RankCount: unreadable},
		{ElementCount: 1 << 62, DataType: float32Type, Peer: 0xffffffff, Hash: 1, Rank: 4, RankCount: 4},
		{ElementCount: 1, DataType: 99, Peer: unreadable},
	} {
		fixture := callstest.NewFixture()
		key := sendRCCLCall(fixture, rcclStep{function: "ncclBcast", modifyRecord: func(_ *callstest.Fixture, record *probe.Call) { *record.Collective() = payload }})
		call := fixture.RequireCall(t, key)
		if call.Bytes.Known || *call.Collective != (event.Collective{DataType: call.Collective.DataType}) || len(fixture.Output.Notices) != 1 {
			t.Errorf("HandleRecord converted %+v to %v bytes, %+v and the notices %v, expected unknown values and one notice",
				payload, call.Bytes, *call.Collective, fixture.Output.Notices)
		}
	}
}
