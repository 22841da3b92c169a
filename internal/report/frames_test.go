package report

import (
	"testing"

	"github.com/roctap/roctap/event"
)

func TestCallSiteSkipsFramesThatAreNotUserCode(t *testing.T) {
	copyCall, root := newNativeFrame("hipMemcpy", "/lib/libamdhip64.so.7"), newNativeFrame("start_thread", "/lib/libc.so.6")
	ffi, executable := newNativeFrame("ffi_call", "/lib/libffi.so.8"), newNativeFrame("_PyEval_EvalFrameDefault", "/usr/bin/python3.13t")
	trainStep, halo := newPythonFrame("train_step", "/home/a/torch/train.py", 9), newNativeFrame("halo", "/home/a/solver")
	strippedFrame := newNativeFrame("libplugin.so+0x1a20", "/home/a/libplugin.so")
	for _, row := range []struct {
		expected string
		frames   []event.Frame
	}{
		{"[unknown Python line]", []event.Frame{copyCall, ffi, executable, root}},
		{"[unknown Python line]", []event.Frame{copyCall, ffi, newNativeFrame("0x1234", "/lib/libpython3.99.so.1.0"), root}},
		{"copy_ (libtorch_hip.so)", []event.Frame{copyCall, newNativeFrame("copy_", "/lib/libtorch_hip.so"), executable, root}},
		{"[Python frames lost]", []event.Frame{copyCall, ffi, executable, {Kind: event.MarkerFrame, Function: "[Python frames lost]"}}},
		{"train_step (train.py:9) via call (cxq7.py:2)", []event.Frame{copyCall, newPythonFrame("call", "/tmp/torchinductor_a/xq/cxq7.py", 2), newPythonFrame("forward", "<eval_with_key>.17", 2), trainStep}},
		{"train_step (train.py:9) via to (module.py:1)", []event.Frame{copyCall, newPythonFrame("to", "/src/pytorch/torch/nn/modules/module.py", 1), trainStep}},
		{"halo (solver)", []event.Frame{copyCall, newNativeFrame("wrapper", "/opt/tools/librocprofiler-sdk.so.1"), halo}},
		{"halo (solver)", []event.Frame{copyCall, newNativeFrame("hipMemcpy", "/home/a/libshim.so"), halo}},
		{"halo (solver)", []event.Frame{copyCall, strippedFrame, halo}},
		{"libplugin.so+0x1a20 (libplugin.so)", []event.Frame{copyCall, strippedFrame, root}},
		{"[the runtime itself]", []event.Frame{copyCall, newNativeFrame("worker", "/venv/lib/python3.99/libamdhip64.so.7"), root}},
	} {
		if actual := FormatCallSite(row.frames); actual != row.expected {
			t.Errorf("FormatCallSite(%v) = %s, expected %s", row.frames, actual, row.expected)
		}
	}
}
