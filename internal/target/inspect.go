package target

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/procmem"
)

// Inspection is a snapshot of a process and of its ELF files, taken without tracing it.
type Inspection struct {
	event.Process
	HasLeaderExited bool  // the main thread has exited
	ReadError       error // why Files is empty or incomplete, or nil
	Files           []MappedFile
	RemappedTexts   []RemappedText // each of these libraries is also in Files
}

// MappedFile is an ELF file that a process has mapped.
type MappedFile struct {
	*objfile.Object
	Image io.ReaderAt // the process's memory, indexed by the addresses in the file
}

// InspectProcess returns a snapshot of the process to which the task tid belongs. It needs no capability for a process of the
// same user. The files stay open until cache is closed.
func InspectProcess(tid int, cache *objfile.Cache) (*Inspection, error) {
	pids, err := resolvePIDs([]int{tid})
	if err != nil {
		return nil, err
	}
	p := Process{PID: pids[0]}
	task, err := p.findLiveTask()
	if err != nil {
		return nil, err
	}
	inspection := &Inspection{Process: readDescription(event.Process{PID: p.PID}, task, &Options{}), HasLeaderExited: task.PID != p.PID}
	var procMaps []*procfs.ProcMap
	procMaps, inspection.ReadError = procmem.ReadMappings(task.PID)
	acquireFile := func(procMap *procfs.ProcMap) (*objfile.Object, bool) {
		file, err := cache.Acquire(task.PID, uint64(procMap.StartAddr), uint64(procMap.EndAddr), trimDeletedSuffix(procMap.Pathname))
		if errors.Is(err, fs.ErrPermission) {
			file, err = cache.AcquirePath(task.PID, procMap.Pathname)
		}
		if errors.Is(err, fs.ErrPermission) {
			inspection.ReadError = cmp.Or(inspection.ReadError, err)
		}
		return file, true
	}
	_, mappings := new(AddressSpace).buildNext(procMaps, 0, loadHistory{}, acquireFile)
	inspection.RemappedTexts = findRemappedText(task.PID, procMaps, acquireFile)
	for _, remapped := range inspection.RemappedTexts {
		mappings = append(mappings, remapped.text)
	}
	for _, m := range mappings {
		if file := (MappedFile{m.file, memoryImage{task.PID, m.loadBias}}); !slices.Contains(inspection.Files, file) {
			inspection.Files = append(inspection.Files, file)
		}
	}
	return inspection, nil
}
