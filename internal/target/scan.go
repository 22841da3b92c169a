package target

import (
	"errors"
	"io/fs"
	"sync"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/procmem"
)

// scanMappings reads the mappings of task, detects the runtimes among the new ones, and publishes the resulting
// [AddressSpace]. It reports whether a library has yet to be mapped.
func (w *processWorker) scanMappings(task procfs.Proc) (isLoading bool) {
	previous := w.addressSpace.Load()
	previous.syncLoadHistory()
	w.mutex.Lock()
	generation, description, scanTime := w.generation, w.description, ktime.Now()
	w.mutex.Unlock()

	procMaps, err := procmem.ReadMappings(task.PID)
	if errors.Is(err, fs.ErrPermission) {
		w.addGapOnce(event.NoticeGap, "cannot be inspected (%v): run roctap as root, or grant it CAP_SYS_PTRACE", err)
	} else if err != nil && !isNotFound(err) {
		w.addGapOnce(event.NoticeGap, "has mappings that cannot be read, so its libraries may not be detected: %v", err)
	}
	if previous.scanTime == 0 || previous.isInherited {
		description = readDescription(description, task, &w.tracker.options)
	}
	// Everything above was read by PID, so it may describe a later program.
	if w.isSuperseded() {
		return false
	}

	w.mutex.Lock()
	w.description = description
	history := w.loadHistory
	w.mutex.Unlock()
	space, addedMappings := previous.buildNext(procMaps, scanTime, history, func(procMap *procfs.ProcMap) (*objfile.Object, bool) {
		return w.acquireFile(task, procMap)
	})
	if previous.isInherited {
		addedMappings = space.listFileMappings()
	}
	space.syncLoadHistory = sync.OnceFunc(w.tracker.lifecycleConsumer.Sync)
	w.fileRefs.releaseExpired(previous, scanTime, w.tracker.objects)
	// Publish even after a panic. Otherwise every later scan would find the same file new, and panic again.
	defer func() {
		space.runtimes = new(w.runtimes)
		isLoading = w.publishAddressSpace(space, generation)
	}()
	w.updateRemappedText(task, procMaps)
	for _, remapped := range w.remappedTexts {
		if w.findLibrary(remapped.Library) == nil {
			addedMappings = append(addedMappings, remapped.text) // the library may have no executable mapping left
		}
	}
	w.detectRuntimes(addedMappings)
	w.detectUntracedRuntime(task, procMaps)
	return isLoading
}

// acquireFile is the [acquireFunc] for the mappings of task. It adds the file to w.fileRefs, and queues a notice if
// the file cannot be read.
func (w *processWorker) acquireFile(task procfs.Proc, procMap *procfs.ProcMap) (file *objfile.Object, isMapped bool) {
	if procMap.Pathname == objfile.VDSOPath {
		vdso, _ := w.tracker.objects.VDSO() // on failure, stacks that reach the vDSO are marked as truncated
		return vdso, true
	}
	if len(w.fileRefs) >= maxFileRefs {
		w.addGapOnce(event.NoticeGap, "has mapped more than %d executable files; further ones are neither probed nor symbolized", maxFileRefs)
		return nil, true
	}
	path := trimDeletedSuffix(procMap.Pathname)
	file, err := w.tracker.objects.Acquire(task.PID, uint64(procMap.StartAddr), uint64(procMap.EndAddr), path)
	switch {
	case err == nil:
		w.fileRefs.addRef(file, ktime.Now(), w.tracker.objects)
	case isNotFound(err):
		return nil, false
	case errors.Is(err, fs.ErrPermission):
		w.addGapOnce(event.NoticeGap, "maps %s, which cannot be opened: run roctap as root, or grant it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH", path)
	case !errors.Is(err, elffile.ErrFormat) && !errors.Is(err, objfile.ErrNotRegular):
		w.addGapOnce(event.NoticeGap, "maps %s, which cannot be read, so it is neither probed nor symbolized: %v", path, err)
	}
	return file, true
}
