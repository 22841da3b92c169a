package target

import (
	"fmt"
	"os"
)

// memoryFileImage is a [memoryImage] over an open /proc/PID/mem, which refers to one address space even after an exec.
type memoryFileImage struct {
	file     *os.File
	loadBias uint64
}

func (image memoryFileImage) ReadAt(buffer []byte, fileAddress int64) (int, error) {
	return image.file.ReadAt(buffer, int64(image.loadBias)+fileAddress)
}

// removeCopiedBreakpoints restores the library's byte at each breakpoint in the replaced ranges of remapped, as the kernel does
// in the library's own pages when a uprobe is detached. It fails if the copy is a shared mapping.
func (w *processWorker) removeCopiedBreakpoints(remapped RemappedText) error {
	task, err := w.findLiveTask()
	if err != nil {
		return err
	}
	memory, err := os.OpenFile(fmt.Sprintf("/proc/%d/mem", task.PID), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer memory.Close()
	if w.tracker.probes.LookupProcessID(w.PID) != w.ID {
		return os.ErrProcessDone
	}
	image := memoryFileImage{memory, remapped.text.loadBias}
	for _, uprobe := range remapped.Library.ROCm().Uprobes() {
		if fileOpcode, isCopied := remapped.findCopiedBreakpoint(image, uprobe); isCopied {
			address, _ := remapped.Library.ELF.OffsetToAddress(uprobe.Offset)
			if _, err := memory.WriteAt([]byte{fileOpcode}, int64(image.loadBias+address)); err != nil {
				return err
			}
		}
	}
	return nil
}
