package target

import (
	"slices"

	"github.com/roctap/roctap/internal/ktime"
)

// detectRuntimes records the ROCm libraries, Python interpreters and huge-page loaders among the new mappings in
// addedMappings, and publishes them to BPF. It queues a notice for each library that moves data without a traced call.
func (w *processWorker) detectRuntimes(addedMappings []mapping) {
	for _, m := range addedMappings {
		if rocm := m.file.ROCm(); rocm != nil {
			w.fileRefs.pinFile(m.file)
			textMapping := getTextMapping(m.file, m.loadBias) // after a remapping, m is only a part of the text
			w.addLibrary(&textMapping)
			w.runtimes.Rocm = true
			if rocm.IsHIP && !slices.Contains(w.runtimes.Hip[:], textMapping.addressRange()) {
				copy(w.runtimes.Hip[1:], w.runtimes.Hip[:])
				w.runtimes.Hip[0] = textMapping.addressRange()
			}
		}
		if python, err := m.file.Python(); python != nil {
			w.fileRefs.pinFile(m.file)
			w.python.detachUprobe()
			w.runtimes.Python, w.python = python.DescribeRuntime(m.loadBias), pythonInterpreter{Interpreter: python, file: m.file}
		} else if err != nil {
			w.pythonError = err
		}
		if isHugePageLoader(m.file) {
			w.hugePageLoaderPath = m.file.Path
		}
		if _, isUCX := m.file.ELF.LookupExport("ucp_init_version"); isUCX {
			w.addNoticeOnce("has loaded UCX; its HSA copies are traced, but its RDMA and CPU transfers are not")
		}
	}
	w.publishRuntimes()
}

// publishRuntimes writes w.runtimes to BPF if it has changed since the last write.
func (w *processWorker) publishRuntimes() {
	// In system-wide tracing, processes without ROCm are neither probed nor sampled.
	if w.tracker.selection.All && !w.runtimes.Rocm {
		return
	}
	if w.pythonError != nil {
		w.addNoticeOnce("has only native stacks: %v", w.pythonError)
	}
	if w.runtimes != w.publishedRuntimes {
		// BPF increments the published generation, but less than once per nanosecond, so the current time is a value
		// that it has not used.
		if w.runtimes.Python.Generation != 0 {
			w.runtimes.Python.Generation = uint64(ktime.Now())
		}
		w.publishedRuntimes = w.runtimes
		if err := w.tracker.probes.SetRuntimes(w.ID, &w.runtimes); err != nil {
			w.addNoticeOnce(`has no Python stacks: update BPF map "runtimes": %v`, err)
		}
	}
}
