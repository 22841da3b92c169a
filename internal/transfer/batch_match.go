package transfer

import (
	"slices"

	"github.com/roctap/roctap/internal/probe"
)

// batchMatcher assigns the HSA copies of a batch call to its elements.
type batchMatcher struct {
	*batchChildren
	elements []batchElement
}

type batchElement struct {
	record    *probe.Call
	hsaCopies []*hsaCopy
}

// copyIdentity is the operands of a copy.
type copyIdentity struct{ src, dst, bytes uint64 }

func identifyCopy(record *probe.Call) copyIdentity {
	return copyIdentity{record.Copy.Src.Address, record.Copy.Dst.Address, record.Copy.Bytes}
}

// matchHSACopies assigns to each element the HSA copies that executed it. HIP reorders and merges elements, and
// executes small ones without HSA, so the match is by address. An HSA copy that matches no element makes the batch
// incomplete.
func (b *batchMatcher) matchHSACopies() {
	byIdentity := map[copyIdentity][]*hsaCopy{}
	for i := range b.hsaCopies {
		identity := identifyCopy(&b.hsaCopies[i].record)
		byIdentity[identity] = append(byIdentity[identity], &b.hsaCopies[i])
	}
	for i := range b.elements {
		identity := identifyCopy(b.elements[i].record)
		if candidates := byIdentity[identity]; len(candidates) > 0 {
			b.elements[i].hsaCopies, byIdentity[identity] = candidates[:1], candidates[1:]
			candidates[0].isMatched = true
		}
	}
	b.matchChunks(func(record *probe.Call) uint64 { return record.Copy.Dst.Address })
	b.matchChunks(func(record *probe.Call) uint64 { return record.Copy.Src.Address })
	b.isIncomplete = b.isIncomplete || b.hasUnmatchedHSACopy()
}

func (b *batchMatcher) hasUnmatchedHSACopy() bool {
	return slices.ContainsFunc(b.hsaCopies, func(hsa hsaCopy) bool { return !hsa.isMatched })
}

// matchChunks matches the elements that HIP staged or pinned for the copy. HSA then gets another host address, and may
// get the element in chunks. getAddress returns the address of the other endpoint, whose range the chunks must tile.
func (b *batchMatcher) matchChunks(getAddress func(*probe.Call) uint64) {
	if !b.hasUnmatchedHSACopy() {
		return
	}
	chunksByAddress, elementCounts := map[uint64][]*hsaCopy{}, map[uint64]int{}
	for i := range b.hsaCopies {
		if hsa := &b.hsaCopies[i]; !hsa.isMatched && hsa.record.Copy.Bytes != 0 {
			chunksByAddress[getAddress(&hsa.record)] = append(chunksByAddress[getAddress(&hsa.record)], hsa)
		}
	}
	for i := range b.elements {
		if element := &b.elements[i]; element.hsaCopies == nil {
			elementCounts[getAddress(element.record)]++
		}
	}
	for i := range b.elements {
		element := &b.elements[i]
		address := getAddress(element.record)
		if element.hsaCopies != nil || address == 0 || elementCounts[address] != 1 {
			continue
		}
		var chunks []*hsaCopy
		end := address + element.record.Copy.Bytes
		for address < end && len(chunksByAddress[address]) == 1 && !chunksByAddress[address][0].isMatched {
			chunks = append(chunks, chunksByAddress[address][0])
			address += chunksByAddress[address][0].record.Copy.Bytes
		}
		if address == end {
			element.hsaCopies = chunks
			for _, hsa := range chunks {
				hsa.isMatched = true
			}
		}
	}
}
