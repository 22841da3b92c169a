package metrics

import (
	"testing"

	"github.com/roctap/roctap/event"
)

func TestWeightsScaleMetricsAndCoverageIsLowestOfGroup(t *testing.T) {
	const coverageMetric = "roctap_call_coverage_ratio"
	f := newExporterFixture()
	call := event.Call{ID: 1, Thread: 1, Role: event.RoleCopy, IsCopy: true, Bytes: event.Known[uint64](64), Start: 1, End: 2}
	f.consumeBatch(event.Batch{Calls: []event.Call{call}})
	f.assertSum(t, 1, coverageMetric)

	call.ID, call.Weight = 2, 50
	f.consumeBatch(event.Batch{
		Processes:   []event.Process{{ID: 2, PID: 80, Name: "train", Job: "4711", Rank: "3"}},
		Counters:    []event.Counter{{ID: 1, Name: event.CallCoverage, Process: 1}, {ID: 2, Name: event.CallCoverage, Process: 2}},
		Calls:       []event.Call{call},
		Completions: []event.Completion{{Call: 2, Transfer: event.Transfer{Start: 1, End: 1 + 1e9, Timing: event.Measured}}},
		Readings:    []event.Reading{{Counter: 1, Time: 1, Value: 0.02}, {Counter: 2, Time: 1, Value: 0.25}},
	})
	f.assertSum(t, 51, "roctap_copies_total")
	f.assertSum(t, 51*64, "roctap_copy_bytes_total")
	f.assertSum(t, 51*64, "roctap_copy_size_bytes")
	f.assertSum(t, 50, "roctap_copy_transfer_duration_seconds")
	f.assertSum(t, 0.02, coverageMetric)

	f.consumeBatch(event.Batch{Readings: []event.Reading{{Counter: 1, Time: 2, Value: 1}}})
	f.assertSum(t, 0.25, coverageMetric)
	f.consumeBatch(event.Batch{Exits: []event.Exit{{Process: 2, Time: 3}}})
	f.assertSum(t, 1, coverageMetric)
}
