package transfer

import (
	"slices"
	"testing"

	"github.com/roctap/roctap/internal/probe"
)

func TestSharedSignalGivesUpperBounds(t *testing.T) {
	observation := Observation{timing: rankMeasured, start: 200, end: 300}
	for copyCount, expected := range map[int]childCopies{
		1: {timing: rankMeasured, start: 200, end: 300},
		2: {timing: rankUpperBound, start: 100, end: 300},
	} {
		got := childCopies{timing: rankMeasured, pendingCount: 1}
		signal := batchSignal{copyCount: copyCount, observation: &observation}
		if signal.applyObservation(&got, 100); got != expected {
			t.Errorf("with %d copies: applyObservation produced %+v, expected %+v", copyCount, got, expected)
		}
	}
}

func TestMatchHSACopies(t *testing.T) {
	const host, otherHost, staging, device, otherDevice = 0x1000, 0x2000, 0x3000, 0x8000, 0x9000
	for name, test := range map[string]struct {
		elements, hsaCopies []copyIdentity
		expected            [][]int // for each element, indexes of hsaCopies
		isIncomplete        bool
	}{
		"reordered, and one without HSA": {
			[]copyIdentity{{host, device, 8}, {device, otherDevice, 8}, {device, host, 8}},
			[]copyIdentity{{device, host, 8}, {host, device, 8}},
			[][]int{{1}, nil, {0}}, false,
		},
		"identical": {
			[]copyIdentity{{host, device, 8}, {host, device, 8}}, []copyIdentity{{host, device, 8}, {host, device, 8}},
			[][]int{{0}, {1}}, false,
		},
		"staged in chunks": {
			[]copyIdentity{{host, device, 24}, {otherDevice, host, 8}},
			[]copyIdentity{{staging, device, 16}, {staging, device + 16, 8}, {otherDevice, staging, 8}},
			[][]int{{0, 1}, {2}}, false,
		},
		"a missing chunk": {
			[]copyIdentity{{host, device, 24}}, []copyIdentity{{staging, device, 16}}, [][]int{nil}, true,
		},
		"either of two elements": {
			[]copyIdentity{{host, device, 8}, {otherHost, device, 8}}, []copyIdentity{{staging, device, 8}},
			[][]int{nil, nil}, true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			newRecord := func(identity copyIdentity, index int) (record probe.Call) {
				record.Copy.Src.Address, record.Copy.Dst.Address, record.Copy.Bytes = identity.src, identity.dst, identity.bytes
				record.Start = uint64(index)
				return record
			}
			batch := batchMatcher{batchChildren: &batchChildren{}}
			for i, identity := range test.elements {
				batch.elements = append(batch.elements, batchElement{record: new(newRecord(identity, i))})
			}
			for i, identity := range test.hsaCopies {
				batch.hsaCopies = append(batch.hsaCopies, hsaCopy{record: newRecord(identity, i)})
			}
			batch.matchHSACopies()
			got := make([][]int, len(batch.elements))
			for i, element := range batch.elements {
				for _, hsa := range element.hsaCopies {
					got[i] = append(got[i], int(hsa.record.Start))
				}
			}
			if !slices.EqualFunc(got, test.expected, slices.Equal) || batch.isIncomplete != test.isIncomplete {
				t.Errorf("matchHSACopies assigned %v, incomplete %t; expected %v, %t", got, batch.isIncomplete, test.expected, test.isIncomplete)
			}
		})
	}
}
