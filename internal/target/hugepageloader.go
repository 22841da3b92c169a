package target

import (
	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile"
)

// isHugePageLoader reports whether file contains Intel's iodlr, whose liblppreload.so copies the text of every library
// from a constructor.
func isHugePageLoader(file *objfile.Object) bool {
	_, found := file.ELF.LookupExport("MapDSOToLargePages")
	return found
}

// isLoaderPending reports whether a huge-page loader may still copy the text of task. It would copy the breakpoints too,
// so no uprobe may be attached until then. A process that has opened /dev/kfd is assumed to have run its constructors.
func (w *processWorker) isLoaderPending(task procfs.Proc) bool {
	if w.hugePageLoaderPath == "" || w.isLoaderFinished {
		return false
	}
	if hasOpenedDriver(task) {
		w.isLoaderFinished = true
		w.scanMappings(task) // the last scan may predate the remapping
		return false
	}
	if w.hasTextChanged() {
		w.scanMappings(task) // the loader may have copied the breakpoints of shared links
	}
	if w.UsesROCm() {
		w.addGapOnce(event.NoticeGap, "has loaded the huge-page loader %s, which would copy breakpoints and so crash it; "+
			"it is not probed until it opens /dev/kfd, and earlier calls are missing", w.hugePageLoaderPath)
		w.markProbed()
	}
	return true
}
