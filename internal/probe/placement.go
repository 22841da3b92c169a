package probe

import (
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
)

// PlacementProbe distinguishes system memory behind a render node from VRAM. It loads its program on first use, which few
// targets need. The zero value is ready, and is safe for concurrent use.
type PlacementProbe struct {
	mutex    sync.Mutex
	objects  placementObjects
	isClosed bool
}

// ListDeviceMappings returns the start address of each mapping of the process pid that may be VRAM. It can block on the
// process's mmap_lock.
func (p *PlacementProbe) ListDeviceMappings(pid int) (map[uint64]bool, error) {
	const addressSize = 8
	iterator, err := p.openIterator(pid)
	if err != nil {
		return nil, err
	}
	defer iterator.Close()
	output, err := io.ReadAll(iterator)
	if err != nil {
		return nil, fmt.Errorf("list the mappings of process %d: %w", pid, err)
	}
	startAddresses := map[uint64]bool{}
	for record := range slices.Chunk(output, addressSize) {
		startAddresses[Decode[uint64](record)] = true
	}
	return startAddresses, nil
}

func (p *PlacementProbe) openIterator(pid int) (io.ReadCloser, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.isClosed {
		return nil, os.ErrClosed
	}
	if p.objects.ListDeviceMappings == nil {
		if err := loadPlacementObjects(&p.objects, nil); err != nil {
			return nil, fmt.Errorf("load the BPF iterator over mappings: %w", err)
		}
	}
	iteratorLink, err := attachTaskIterator(p.objects.ListDeviceMappings, pid)
	if err != nil {
		return nil, err
	}
	defer iteratorLink.Close()
	return iteratorLink.Open()
}

// Close unloads the program. Further calls have no effect.
func (p *PlacementProbe) Close() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.isClosed = true
	p.objects.Close()
}
