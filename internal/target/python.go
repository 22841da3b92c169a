package target

import (
	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks/cpython"
)

// pythonInterpreter is the CPython interpreter of one process.
type pythonInterpreter struct {
	*cpython.Interpreter
	file  *objfile.Object
	links *probe.LinkSet // nil until the first attempt to attach
}

// attachCodeDestructor attaches a uprobe to the destructor of Python code objects. While BPF observes every
// deallocation, it can identify code objects by address, which makes a Python stack walk up to ten times cheaper. The
// uprobe saves more than it costs only in a process that uses ROCm.
func (w *processWorker) attachCodeDestructor() {
	switch {
	case w.hasLeaderExited: // a per-process uprobe no longer fires
		w.runtimes.Python.Generation = 0
	case w.python.Interpreter != nil && w.python.links == nil && w.runtimes.Rocm:
		w.python.links = w.tracker.probes.NewLinkSet(w.python.file.File, w.PID)
		if offset, ok := w.python.FindCodeDestructor(); ok {
			destructor := probe.Uprobe{Offset: offset, Site: probe.Site{Flags: probe.SitePythonFree}}
			if isAttached, _ := w.python.links.UpdateUprobes([]probe.Uprobe{destructor}); isAttached { // stacks are correct without it
				w.runtimes.Python.Generation = 1
			}
		}
	}
	w.publishRuntimes()
}

// detachUprobe detaches the uprobe on the destructor, if there is one.
func (i *pythonInterpreter) detachUprobe() {
	if i.links != nil {
		i.links.Close()
	}
}
