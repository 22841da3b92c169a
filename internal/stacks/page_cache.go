package stacks

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks/unwind"
)

// maxPrefetchedPages bounds the pages that a walk copies because earlier walks needed them.
const maxPrefetchedPages = 128

// pageCache holds copies of the pages of a target that BPF's Python walker reads. bpf/page_cache.h describes the protocol.
type pageCache struct {
	addresses []uint64 // in ascending order; each may have the flag [probe.PageUnreadable]
	contents  []byte
}

// walkPythonStack calls [probe.ThreadPrograms.WalkPythonStack] for context until no page is missing. The first walk has
// the pages at addresses. It returns the addresses for the thread's next call. It may block on the target's memory.
func (c *pageCache) walkPythonStack(programs *probe.ThreadPrograms, context *probe.ThreadContext, addresses []uint64) ([]uint64, error) {
	tid := context.Status.Identity.Tid
	c.addresses = append(c.addresses[:0], addresses...)
	c.contents = slices.Grow(c.contents[:0], (len(addresses)+1)*unwind.PageSize)[:len(addresses)*unwind.PageSize]
	copyPages(tid, c.addresses, c.contents)
	for {
		missingPage, err := programs.WalkPythonStack(context, c.addresses, c.contents)
		if err != nil || missingPage == 0 {
			return c.appendReadableAddresses(addresses[:0]), err
		}
		if len(c.addresses) == probe.MaxCachedPages {
			context.Python = unreadablePythonHash
			return nil, nil
		}
		index, _ := slices.BinarySearch(c.addresses, missingPage)
		c.addresses = slices.Insert(c.addresses, index, missingPage)
		c.contents = slices.Insert(c.contents, index*unwind.PageSize, make([]byte, unwind.PageSize)...)
		copyPages(tid, c.addresses[index:index+1], c.contents[index*unwind.PageSize:])
	}
}

// appendReadableAddresses appends the addresses of the pages that were copied, unless they exceed maxPrefetchedPages.
func (c *pageCache) appendReadableAddresses(addresses []uint64) []uint64 {
	for _, address := range c.addresses {
		if address&probe.PageUnreadable == 0 && len(c.addresses) <= maxPrefetchedPages {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// copyPages copies the pages of thread tid at addresses to contents, and flags each address that it cannot read.
func copyPages(tid uint32, addresses []uint64, contents []byte) {
	ranges := make([]unix.RemoteIovec, len(addresses))
	for i, address := range addresses {
		ranges[i] = unix.RemoteIovec{Base: uintptr(address), Len: unwind.PageSize}
	}
	for index := 0; index < len(addresses); index++ {
		index += readMemory(tid, contents[index*unwind.PageSize:], ranges[index:]...) / unwind.PageSize
		if index < len(addresses) {
			addresses[index] |= probe.PageUnreadable
		}
	}
}

// readMemory copies ranges of the memory of thread tid to buffer, up to the first page that it cannot read. It returns the
// number of bytes. It never reads a driver's mapping, such as a render node's.
func readMemory(tid uint32, buffer []byte, ranges ...unix.RemoteIovec) int {
	if len(buffer) == 0 {
		return 0
	}
	byteCount, _ := unix.ProcessVMReadv(int(tid), []unix.Iovec{{Base: &buffer[0], Len: uint64(len(buffer))}}, ranges, 0)
	return max(byteCount, 0)
}
