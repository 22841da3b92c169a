package transfer

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

const pageBits = 12

// mappingCache is a direct-mapped cache of the mappings of recent endpoints. It is the fallback for a lookup that
// failed in BPF because another thread was changing the address space. A mapping that is seen both before and after the
// failure is assumed to have existed in between.
type mappingCache [64]cachedMapping

type cachedMapping struct {
	endpoint      probe.Endpoint
	maxPageOffset uint32 // the highest page that a copy has accessed, from the mapping's start
	lastSeenTime  event.Time
}

func getPageOffset(endpoint *probe.Endpoint, address uint64) uint32 {
	return uint32(address>>pageBits) - endpoint.Mapping.FirstPage
}

func (c *mappingCache) getSlot(endpoint *probe.Endpoint) *cachedMapping {
	return &c[endpoint.Mapping.FirstPage*0x9e3779b1>>26]
}

func (c *mappingCache) addMapping(endpoint *probe.Endpoint, bytes uint64, now event.Time) {
	slot := c.getSlot(endpoint)
	if slot.endpoint.Mapping != endpoint.Mapping {
		*slot = cachedMapping{endpoint: *endpoint}
	}
	slot.maxPageOffset, slot.lastSeenTime = max(slot.maxPageOffset, getPageOffset(endpoint, endpoint.Address+max(bytes, 1)-1)), now
}

// lookupMapping returns endpoint with the most recently seen mapping that contains its address, if there is one.
func (c *mappingCache) lookupMapping(endpoint probe.Endpoint) probe.Endpoint {
	var latestSeenTime event.Time
	for i := range c {
		if cached := &c[i]; cached.lastSeenTime > latestSeenTime &&
			getPageOffset(&cached.endpoint, endpoint.Address) <= cached.maxPageOffset {
			endpoint.Mapping, latestSeenTime = cached.endpoint.Mapping, cached.lastSeenTime
		}
	}
	return endpoint
}

// isSeenAfter reports whether the mapping of endpoint was last seen later than cutoffTime.
func (c *mappingCache) isSeenAfter(endpoint *probe.Endpoint, cutoffTime event.Time) bool {
	slot := c.getSlot(endpoint)
	return slot.endpoint.Mapping == endpoint.Mapping && slot.lastSeenTime > cutoffTime
}
