package target

import (
	"fmt"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/target/hold"
)

// hsaSoname is the name by which HIP links HSA.
const hsaSoname = hsaNamePrefix + "64.so.1"

// prefetchHeldLibraries prepares the libraries for which the process is newly held.
func (w *processWorker) prefetchHeldLibraries() {
	for _, load := range w.listHeldLoads() {
		switch {
		case load.isPrefetched:
		case load.record.Header.Kind == probe.RecordActivity:
			load.isPrefetched = true
			w.prefetchInheritedLibraries()
		default:
			if file := w.acquireLoadedFile(load.record); file != nil {
				load.isPrefetched = true
				w.prefetchFile(file)
			}
		}
	}
}

// prefetchInheritedLibraries prepares the libraries of a forked child that have no uprobes, if it has opened the driver.
func (w *processWorker) prefetchInheritedLibraries() {
	if w.updateDriverState() != driverOpened {
		w.requestDriverCheck() // which makes BPF report the next activity
		return
	}
	for _, l := range w.libraries {
		if l.loadTime != 0 {
			w.prepareLibrary(l.file)
		}
	}
}

// prefetchFile prepares file, which may not be mapped yet, and then releases it. For HIP it concurrently prepares the HSA library
// in the same directory, which the loader maps next, within the same hold budget. The cache identifies files by inode, so that work
// is unused if the loader selects another file.
func (w *processWorker) prefetchFile(file *objfile.Object) {
	defer w.tracker.objects.Release(file)
	var hsaPrefetch sync.WaitGroup
	defer hsaPrefetch.Wait()
	if library := file.ROCm(); library != nil && library.IsHIP {
		hsaPrefetch.Go(func() {
			defer func() { _ = recover() }() // the worker reports a parser's panic if the file is loaded
			if hsaFile, err := w.acquireSiblingFile(file, hsaSoname); err == nil {
				defer w.tracker.objects.Release(hsaFile)
				w.prepareLibrary(hsaFile)
			}
		})
	}
	w.prepareLibrary(file)
}

// prepareLibrary finds the probe sites of file, and starts its burst if ranks are loading libraries together.
func (w *processWorker) prepareLibrary(file *objfile.Object) {
	if library := file.ROCm(); library != nil {
		library.Resolve(nil)
		if w.tracker.heldLoadCount.Load() >= minBurstSize && w.hugePageLoaderPath == "" {
			w.tracker.startBurst(file)
		}
	}
}

// acquireLoadedFile returns the file whose load record reports, or nil if it is neither open nor mapped. The caller must
// release it.
func (w *processWorker) acquireLoadedFile(record *probe.Lifecycle) *objfile.Object {
	if m := w.addressSpace.Load().findMapping(record.Library.Start, record.Library.Start+record.Library.Size); m != nil &&
		m.unmappedAt == 0 && m.file != nil && w.tracker.objects.Retain(m.file) {
		return m.file
	}
	filePath, isOpen := hold.ReadOpenLibraryPath(record)
	if !isOpen {
		return nil
	}
	file, _ := w.tracker.objects.AcquireDescriptor(int(record.Loader.Tid), int(record.Loader.Descriptor), trimDeletedSuffix(filePath))
	return file
}

// acquireSiblingFile returns the file with name in the directory of file. Its path is the one that a mapping would show, with
// no symlinks, since stack frames show it too.
func (w *processWorker) acquireSiblingFile(file *objfile.Object, name string) (*objfile.Object, error) {
	handle, err := os.OpenFile(fmt.Sprintf("/proc/%d/root%s", w.PID, path.Join(path.Dir(file.Path), name)), unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	resolvedPath, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", handle.Fd()))
	if err != nil {
		return nil, err
	}
	return w.tracker.objects.AcquirePath(w.PID, resolvedPath)
}
