package queues

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// unloadedRetention is how long an unloaded code object is kept for the packets that have yet to be named.
const unloadedRetention = 30 * time.Second

// codeObject is one load of a code object. The fields up to source are immutable, and the others belong to a [loadHistory].
type codeObject struct {
	identity nodeIdentity
	loadBias uint64
	uri      string
	source   imageSource

	endAddress uint64 // its kernel descriptors are between loadBias and this
	// It was loaded throughout certainTime, and at no time outside possibleTime. Both end at [math.MaxInt64] while it is loaded.
	certainTime, possibleTime timeRange
	symbols                   map[uint64]string // nil until they are read, and empty if that failed
	kernels                   map[uint64]*event.Kernel
}

func newCodeObject(identity nodeIdentity, uri string, source imageSource) *codeObject {
	loadBias := identity.words[loadBiasWord]
	return &codeObject{
		identity: identity, loadBias: loadBias, uri: uri, source: source, endAddress: loadBias + cmp.Or(source.size, 1<<32),
	}
}

// mayContain reports whether o may have a kernel descriptor at address.
func (o *codeObject) mayContain(address uint64) bool {
	return o.loadBias <= address && address < o.endAddress && (len(o.symbols) == 0 || o.symbols[address] != "")
}

// getKernel returns the kernel whose descriptor is at address, or nil if the symbols of o are unknown.
func (o *codeObject) getKernel(address uint64) *event.Kernel {
	if symbol := o.symbols[address]; symbol != "" && o.kernels[address] == nil {
		o.kernels[address] = newKernel(symbol, o.uri)
	}
	return o.kernels[address]
}

// loadHistory records which code object had an address at which time, since the loader reuses addresses.
type loadHistory struct {
	loaded   []*codeObject // in the order of the loader's list; replaced, and never modified
	unloaded []*codeObject
	// unseenTimes are the times at which code objects may have been loaded that no walk of the list found.
	unseenTimes []timeRange
	verifyTime  event.Time // a time up to which no code object other than those above has been loaded

	nextSerial     uint64
	lastSerialTime event.Time               // the serial numbers from nextSerial on were assigned after it
	runtimeBlits   map[uint64]*event.Kernel // by address
	cache          map[uint64]cachedKernel  // by address
}

type cachedKernel struct {
	kernel    *event.Kernel
	validTime timeRange
}

// update replaces the loaded code objects with objects, which a walk of the list found within walkTime.
func (h *loadHistory) update(objects []*codeObject, walkTime timeRange) {
	if !slices.Equal(objects, h.loaded) {
		h.retireObjects(objects, walkTime)
		h.addObjects(objects, walkTime)
		h.loaded, h.cache = objects, nil
	}
	h.verifyTime = max(h.verifyTime, walkTime.start)
}

func (h *loadHistory) retireObjects(remainingObjects []*codeObject, walkTime timeRange) {
	isRemaining := make(map[*codeObject]bool, len(remainingObjects))
	for _, object := range remainingObjects {
		isRemaining[object] = true
	}
	for _, object := range h.loaded {
		if !isRemaining[object] {
			object.certainTime.end, object.possibleTime.end = h.verifyTime, walkTime.end
			h.unloaded = append(h.unloaded, object)
		}
	}
	isExpired := func(lifetime timeRange) bool { return walkTime.end.Sub(lifetime.end) > unloadedRetention }
	h.unloaded = slices.DeleteFunc(h.unloaded, func(object *codeObject) bool { return isExpired(object.possibleTime) })
	h.unseenTimes = slices.DeleteFunc(h.unseenTimes, isExpired)
}

func (h *loadHistory) addObjects(objects []*codeObject, walkTime timeRange) {
	var serials []uint64
	for _, object := range objects {
		if object.possibleTime.end != 0 {
			continue
		}
		object.certainTime, object.possibleTime = timeRange{walkTime.end, math.MaxInt64}, timeRange{h.verifyTime, math.MaxInt64}
		if object.identity.hasKnownLayout && object.identity.serial >= h.nextSerial {
			serials = append(serials, object.identity.serial)
		}
	}
	slices.Sort(serials)
	if serials = slices.Compact(serials); len(serials) > 0 {
		nextSerial := slices.Max(serials) + 1
		if nextSerial-h.nextSerial > uint64(len(serials)) {
			h.unseenTimes = append(h.unseenTimes, timeRange{h.lastSerialTime, walkTime.end})
		}
		h.nextSerial, h.lastSerialTime = nextSerial, h.verifyTime
	}

	// The source is larger than the loaded image if it has debug information.
	byAddress := slices.SortedFunc(slices.Values(objects), func(a, b *codeObject) int { return cmp.Compare(a.loadBias, b.loadBias) })
	for i := 1; i < len(byAddress); i++ {
		byAddress[i-1].endAddress = min(byAddress[i-1].endAddress, byAddress[i].loadBias)
	}
}

// getTail returns the last loaded code object, or nil.
func (h *loadHistory) getTail() *codeObject {
	if len(h.loaded) == 0 {
		return nil
	}
	return h.loaded[len(h.loaded)-1]
}

// findLoaded returns the loaded code object whose range has address, or nil.
func (h *loadHistory) findLoaded(address uint64) *codeObject {
	for _, object := range h.loaded {
		if object.loadBias <= address && address < object.endAddress {
			return object
		}
	}
	return nil
}

// setSymbols stores the symbols of object, which are nil if they cannot be read.
func (h *loadHistory) setSymbols(object *codeObject, symbols map[uint64]string) {
	if symbols == nil {
		symbols = map[uint64]string{}
	}
	object.symbols, object.kernels, h.cache = symbols, map[uint64]*event.Kernel{}, nil
}

func (h *loadHistory) addRuntimeBlit(address uint64) {
	if h.runtimeBlits == nil {
		h.runtimeBlits = map[uint64]*event.Kernel{}
	}
	h.runtimeBlits[address], h.cache = newKernel(runtimeBlitSymbol, ""), nil
}

// lookupKernel returns the kernel that had its descriptor at address at an unknown moment within useTime. It returns nil
// unless exactly one code object can have had that address.
func (h *loadHistory) lookupKernel(address uint64, useTime timeRange) *event.Kernel {
	cached, isCached := h.cache[address]
	if !isCached || !cached.validTime.contains(useTime) {
		if h.cache == nil || len(h.cache) == maxAddressCount {
			h.cache = map[uint64]cachedKernel{}
		}
		cached = h.searchKernel(address, useTime)
		h.cache[address] = cached
	}
	return cached.kernel
}

func (h *loadHistory) searchKernel(address uint64, useTime timeRange) cachedKernel {
	var candidates []*codeObject
	for _, objects := range [...][]*codeObject{h.loaded, h.unloaded} {
		for _, object := range objects {
			if !object.mayContain(address) || !object.possibleTime.overlaps(useTime) {
				continue
			}
			certainTime := timeRange{object.certainTime.start, min(object.certainTime.end, h.verifyTime)}
			if certainTime.contains(useTime) {
				return cachedKernel{object.getKernel(address), certainTime}
			}
			candidates = append(candidates, object)
		}
	}
	result := cachedKernel{validTime: useTime}
	switch {
	case len(candidates) == 0:
		result.kernel = h.runtimeBlits[address]
	case len(candidates) == 1 && !slices.ContainsFunc(h.unseenTimes, useTime.overlaps) && !h.mayHaveMissedLoad(candidates[0], useTime):
		result.kernel = candidates[0].getKernel(address)
	}
	return result
}

// mayHaveMissedLoad reports whether object was last seen before the end of useTime. Another code object can then have replaced
// it, and have been unloaded before any walk of the list.
func (h *loadHistory) mayHaveMissedLoad(object *codeObject, useTime timeRange) bool {
	return useTime.end > min(object.certainTime.end, h.verifyTime)
}
