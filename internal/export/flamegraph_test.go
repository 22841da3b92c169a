package export

import (
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/pprofout"
)

func TestFoldedStacksFollowFlameGraphOptions(t *testing.T) {
	python, libc := event.Module{Path: "/usr/lib/libpython3.12.so.1.0"}, event.Module{Path: "/usr/lib/libc.so.6"}
	batch := newActivityBatch()
	batch.Stacks = []event.Stack{
		{ID: 1, Frames: []event.Frame{
			{Function: "libc.so.6+0x10", Module: libc}, {Function: "libc.so.6+0x2a", Module: libc},
			{Function: "take_gil", Module: python}, {Function: "cfunction_call", Module: python},
			{Kind: event.PythonFrame, Function: "a;b\n", File: "train.py", Line: 7}, {Function: "_PyEval_Vector", Module: event.Module{Path: "/bin/app"}},
		}},
		{ID: 2, Frames: []event.Frame{{Function: "Py_Initialize", Module: python}}}, // no Python frame replaces it
	}
	batch.WallSamples[0].Stack = 2
	const pythonStack = `train;a,b\n (train.py:7);take_gil;[libc]`
	for options, expected := range map[FlameGraphOptions]string{
		{}:                           "train;Py_Initialize 50000000\n" + pythonStack + " 30000000\n",
		{SampleType: IdleSampleType}: pythonStack + " 30000000\n",
		{SampleType: "alloc_space"}:  pythonStack + ";hipMalloc 100\n",
		{SampleType: IdleSampleType, KeepsAllFrames: true}: `train;_PyEval_Vector;a,b\n (train.py:7);cfunction_call;take_gil;libc.so.6+0x2a;libc.so.6+0x10 30000000` + "\n",
	} {
		builder := pprofout.New()
		testbed.RequireNoError(t, builder.Consume(batch))
		p := builder.Profile()
		var folded strings.Builder
		testbed.RequireNoError(t, PrepareFlameGraph(p, options))
		testbed.RequireNoError(t, WriteFoldedStacks(&folded, p))
		if folded.String() != expected {
			t.Errorf("WriteFoldedStacks with %+v wrote %q, expected %q", options, &folded, expected)
		}
	}
}
