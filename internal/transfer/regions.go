package transfer

import (
	"maps"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

const (
	// granuleBits is log2 of the size of a granule: the unit that allocators map, each of which may be on another GPU.
	granuleBits = 21
	maxRegions  = 1 << 16
)

// regionCache stores the classification of memory whose mapping is ambiguous. A buffered copy retains pointers to its
// regions, so it is not affected by the regions that replace them after a remap.
type regionCache map[regionKey]*region

// regionKey identifies a mapping, a granule of one, or a granule of the reserved mappings, which merge and split.
type regionKey struct {
	firstPage uint32
	granule   uint64
}

type region struct {
	memory event.Memory // Host or Device, if known
	node   uint16       // of the GPU, or zero
}

func (r regionCache) getRegion(key regionKey) *region {
	cachedRegion := r[key]
	if cachedRegion == nil {
		if len(r) == maxRegions {
			clear(r)
		}
		cachedRegion = &region{}
		r[key] = cachedRegion
	}
	return cachedRegion
}

func getGranuleKey(endpoint *probe.Endpoint) regionKey {
	key := regionKey{granule: endpoint.Address >> granuleBits}
	if endpoint.Mapping.Kind == probe.MappingRuntime {
		key.firstPage = endpoint.Mapping.FirstPage
	}
	return key
}

// getKindKey returns the key of the region that has the same memory kind as endpoint throughout.
func getKindKey(endpoint *probe.Endpoint) regionKey {
	if endpoint.Mapping.Kind == probe.MappingRuntime {
		return regionKey{firstPage: endpoint.Mapping.FirstPage}
	}
	return getGranuleKey(endpoint)
}

// remapRange resets the regions in the range of size bytes at endpoint, after hipMemMap if isMapped is true, and
// otherwise after hipMemUnmap. No other call changes the memory kind of a region.
func (r regionCache) remapRange(endpoint *probe.Endpoint, bytes uint64, isMapped bool) {
	if endpoint.Mapping.Kind != probe.MappingRuntime && endpoint.Mapping.Kind != probe.MappingReserved {
		clear(r)
		return
	}
	if !isMapped {
		r.getRegion(getKindKey(endpoint)).memory = event.Device
	}
	delete(r, getKindKey(endpoint))
	key, lastGranule := getGranuleKey(endpoint), (endpoint.Address+bytes-1)>>granuleBits
	if lastGranule-key.granule > uint64(len(r)) {
		maps.DeleteFunc(r, func(k regionKey, _ *region) bool { return key.granule <= k.granule && k.granule <= lastGranule })
	} else {
		for ; key.granule <= lastGranule; key.granule++ {
			delete(r, key)
		}
	}
	if isMapped {
		r.getRegion(getKindKey(endpoint)).memory = event.Device
	}
}
