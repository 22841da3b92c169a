package calls_test

import (
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls/callstest"
)

func TestWindowWeightAppliesOnlyToCopiesFillsAndWaitsThatStartInIt(t *testing.T) {
	const weight, windowLength = 7, time.Millisecond
	f := callstest.NewFixture()
	f.Process.AddWindow(f.Now, f.Now.Add(windowLength), weight)
	for range 2 {
		f.SendCopy("hipMemcpy", 0, callstest.NewRuntimeEndpoint(), callstest.NewGPUEndpoint(callstest.MinorA))
		for _, function := range []string{"hipMemset", "hipStreamSynchronize", "hipMalloc", "hipGraphLaunch", "hipMemPrefetchAsync"} {
			f.SendCall(function, callstest.StreamA, 0)
		}
		f.Now = f.Now.Add(windowLength)
	}
	f.Dispatcher.Close(f.Now)

	var weightedFunctions []string
	for _, call := range f.Output.Calls {
		if call.Weight == weight {
			weightedFunctions = append(weightedFunctions, call.Function)
		}
	}
	slices.Sort(weightedFunctions)
	if expected := []string{"hipMemcpy", "hipMemset"}; !slices.Equal(weightedFunctions, expected) {
		t.Errorf("the calls with a weight are %v, expected %v", weightedFunctions, expected)
	}
	var waitWeights []event.Weight
	for _, waits := range f.Output.ShortWaits {
		waitWeights = append(waitWeights, waits.Weight)
	}
	if expected := []event.Weight{weight, 0}; !slices.Equal(waitWeights, expected) {
		t.Errorf("the short waits have the weights %v, expected %v", waitWeights, expected)
	}
}
