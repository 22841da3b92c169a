package target

import (
	"debug/elf"

	"github.com/roctap/roctap/event"
)

// ReadConstant returns up to maxSize bytes that p had at address at timestamp, if they are in a read-only segment of one
// of its libraries or its executable, and otherwise nil. It reads the file, so the page need not be resident.
func (p *Process) ReadConstant(address uint64, maxSize int, timestamp event.Time) []byte {
	p.mutex.Lock()
	generation := p.generation
	p.mutex.Unlock()
	space := p.WaitForAddressSpace(generation, timestamp)
	for i := range space.mappings {
		text := &space.mappings[i]
		if text.file == nil {
			continue
		}
		for _, segment := range text.file.ELF.Segments() {
			fileAddress := address - text.loadBias
			if segment.Flags&elf.PF_W == 0 && fileAddress-segment.Address < segment.FileSize && space.loadHistory.isMappingValidAt(text, timestamp) {
				content, _ := text.file.ELF.ReadUpTo(fileAddress, uint64(maxSize)) // nil on failure
				return content
			}
		}
	}
	return nil
}
