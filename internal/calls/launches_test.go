package calls_test

import (
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
)

// A store is a doorbell store, whose stack's id is its packet index.
type store struct {
	packetIndex                     uint64
	isGraph, followsLoss, isExpired bool
}

func TestDispatchGetsStackOnlyIfItsLaunchIsCertain(t *testing.T) {
	graphLaunchIndex := slices.IndexFunc(rocm.Functions(), func(function rocm.Function) bool { return function.Role == event.RoleGraphLaunch })
	for name, c := range map[string]struct {
		stores         []store
		predatesProbes bool
		expected       []event.StackID // for the packets from 1 on
	}{
		"stores out of order":       {stores: []store{{packetIndex: 2}, {packetIndex: 1}}, expected: []event.StackID{1, 2, 0}},
		"a missing store":           {stores: []store{{packetIndex: 1}, {packetIndex: 3}}, expected: []event.StackID{1, 0, 3}},
		"a launch ahead of a graph": {stores: []store{{packetIndex: 3, isGraph: true}, {packetIndex: 1}}, expected: []event.StackID{1, 3, 3}},
		"two graphs":                {stores: []store{{packetIndex: 4, isGraph: true}, {packetIndex: 2, isGraph: true}}, expected: []event.StackID{2, 2, 4, 4}},
		"a graph after the attach":  {stores: []store{{packetIndex: 2, isGraph: true}}, predatesProbes: true, expected: []event.StackID{0, 2}},
		"a graph after a loss": {
			stores:   []store{{packetIndex: 2, isGraph: true, followsLoss: true}, {packetIndex: 4, isGraph: true}},
			expected: []event.StackID{0, 2, 4, 4},
		},
		"a graph after an expired store": {
			stores: []store{{packetIndex: 1, isExpired: true}, {packetIndex: 3, isGraph: true}}, expected: []event.StackID{0, 3, 3},
		},
	} {
		f := callstest.NewFixture()
		f.Dispatcher.InternLaunchStack = func(record *probe.Call, _, _ string, _ *event.Batch) (event.StackID, string, bool) {
			return event.StackID(record.Doorbell().PacketIndex), "hipLaunchKernel", false
		}
		for _, s := range c.stores {
			record := f.BeginCall(0)
			*record.Doorbell() = probe.DoorbellPayload{PacketIndex: s.packetIndex, ParentFunction: uint16(graphLaunchIndex)}
			if s.isGraph {
				record.ParentStart = record.Start - 1
			}
			if s.followsLoss {
				f.LossCount++
			}
			if f.EndCall("hsa_signal_store_screlease", &record); s.isExpired {
				f.Now = f.Now.Add(time.Minute)
				f.Dispatcher.Advance(f.Now, f.Now)
			}
		}
		var actual []event.StackID
		for i := range c.expected {
			actual = append(actual, f.Process.FindLaunchStack(0, uint64(i+1), !c.predatesProbes))
		}
		if !slices.Equal(actual, c.expected) {
			t.Errorf("%s: the packets have the stacks %v, expected %v", name, actual, c.expected)
		}
	}
}
