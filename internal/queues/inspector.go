package queues

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/time/rate"

	"github.com/roctap/roctap/event"
)

const (
	// maxAddressCount is the capacity of each set of kernel addresses. A full set is cleared.
	maxAddressCount = 1 << 16

	// The walks of the list of code objects may make this many reads.
	walkReadsPerSecond, walkReadBurst = 2000, 4 * maxCodeObjectCount

	// A scan takes about scanTimePerMapping, and holds the process's mmap_lock for part of that. The time between scans rises
	// from minScanBackoff to maxScanBackoff times as much, with the time since the latest initialization event.
	scanTimePerMapping             = 3 * time.Microsecond
	minScanBackoff, maxScanBackoff = 8, 400
	scanBurst                      = 8

	// renderNodeSearchTime is for how long a new mapping of a render node is searched for a queue that is being initialized.
	// It may be VRAM, so it is not read by every scan.
	renderNodeSearchTime = 250 * time.Millisecond
)

// processSource has the functions that read a process. Each can block.
type processSource struct {
	read               readFunc
	readMappings       func() ([]*procfs.ProcMap, error)
	readNodes          func() nodeTable
	listDeviceMappings func() (map[uint64]bool, error) // returns the start of each mapping that may be VRAM
}

// inspector does the reads of one process that are too slow for the sampler, on its own goroutine.
type inspector struct {
	*process
	processSource
	memory *guardedMemory // behind read

	scanLimiter, walkLimiter *rate.Limiter
	pendingInspection        inspection // retained until it is done, since a read can end the goroutine
	predatesTracing          bool       // the queues that the next scan finds were used before tracing began

	lastScanTime       event.Time // when the latest scan began
	initializationTime event.Time // when the process last showed that it may be about to create a queue
	hasDriverMapping   bool
	searchedMappings   map[mappingKey]timeRange // from the first to the latest scan that found each
	descriptorMappings map[mappingKey]bool      // those in system memory that have held a queue, and may be reused for another
	queueIDs           queueIDSet
}

type mappingKey struct {
	startAddress uintptr
	offset       int64
}

// newInspector returns the inspector of p, whose first inspection is a scan. No dispatch before startTime is counted.
func newInspector(p *process, source processSource, memory *guardedMemory, startTime event.Time, predatesTracing bool) *inspector {
	now := p.now()
	p.requested = inspection{needsScan: true, startTime: now}
	return &inspector{
		process: p, processSource: source, memory: memory, predatesTracing: predatesTracing, initializationTime: now, lastScanTime: startTime,
		descriptorMappings: map[mappingKey]bool{},
		scanLimiter:        rate.NewLimiter(rate.Every(rescanDelay), scanBurst), walkLimiter: rate.NewLimiter(walkReadsPerSecond, walkReadBurst),
	}
}

// run does the requested inspections until ctx is done.
func (i *inspector) run(ctx context.Context) {
	i.memory.runLoop(func() {
		for {
			var retryTimer <-chan time.Time
			if i.memory.IsBlocked(i.Process) {
				retryTimer = time.After(rescanDelay)
			} else {
				i.inspect(ctx)
			}
			select {
			case <-retryTimer:
			case <-i.wakeInspector:
			case <-ctx.Done():
				return
			}
		}
	})
}

func (i *inspector) inspect(ctx context.Context) {
	i.mutex.Lock()
	i.pendingInspection.merge(i.requested)
	i.requested, i.inspectedSince = inspection{}, i.pendingInspection.startTime
	i.mutex.Unlock()

	if i.pendingInspection.needsScan {
		i.scanMappings()
		i.pendingInspection.needsScan = false
	}
	if (i.pendingInspection.needsWalk || len(i.pendingInspection.kernelObjects) > 0) && i.walkList(ctx) {
		i.pendingInspection.needsWalk = false
		i.resolveKernelObjects()
	}

	i.mutex.Lock()
	i.pendingInspection.startTime, i.inspectedSince = 0, 0
	i.mutex.Unlock()
}

// scanMappings finds the new queues, and passes them to the sampler.
func (i *inspector) scanMappings() {
	scanTime := i.now()
	mappings, err := i.readMappings()
	if err != nil {
		return // the process has exited, or the tracker reports why it cannot be inspected
	}
	if !i.hasDriverMapping && slices.ContainsFunc(mappings, isDriverMapping) {
		i.hasDriverMapping, i.initializationTime = true, scanTime
	}
	searchedMappings := map[mappingKey]timeRange{}
	foundQueues := findQueues(i.read, mappings, i.queueIDs.found, func(mapping *procfs.ProcMap) bool {
		key := mappingKey{mapping.StartAddr, mapping.Offset}
		if isAnonymous(mapping) || i.descriptorMappings[key] {
			return true
		}
		search := i.searchedMappings[key]
		searchedMappings[key] = timeRange{getEarliest(search.start, scanTime), scanTime}
		return search.end.Sub(search.start) < renderNodeSearchTime
	})
	if len(foundQueues) > 0 {
		i.addQueues(foundQueues, mappings)
		i.initializationTime = scanTime
	}
	if i.queueIDs.hasNewGap(i.predatesTracing) {
		i.mutex.Lock()
		i.reportMissedDispatches(timeRange{0, scanTime}, "had a queue that was never found, so the kernels in it are not counted")
		i.mutex.Unlock()
	}
	i.searchedMappings, i.lastScanTime, i.predatesTracing = searchedMappings, scanTime, false

	scanCost := time.Duration(len(mappings)) * scanTimePerMapping
	i.scanLimiter.SetLimit(rate.Every(min(max(scanTime.Sub(i.initializationTime)/4, minScanBackoff*scanCost), maxScanBackoff*scanCost)))
}

func (i *inspector) addQueues(foundQueues []foundQueue, mappings mappingList) {
	nodes, loaderState := i.nodes, i.loaderState // only this goroutine changes them
	if nodes == nil {
		nodes = i.readNodes()
	}
	if loaderState == 0 {
		loaderState, i.pendingInspection.needsWalk = findLoaderState(i.read, mappings), true
	}
	i.locateQueues(foundQueues, mappings)

	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.nodes, i.loaderState = nodes, loaderState
	for _, found := range foundQueues {
		found.gpu = nodes.lookupGPU(found.node)
		initialIndexes := indexes{}
		if i.predatesTracing {
			initialIndexes = found.indexes
		}
		i.queueIDs.add(found.id)
		i.discoveries = append(i.discoveries, discovery{newRingReader(found.queue, initialIndexes, i.lastScanTime), found.write > initialIndexes.write})
	}
}

// locateQueues sets whether the descriptor and the ring of each of foundQueues are polled, and reports any that is not.
func (i *inspector) locateQueues(foundQueues []foundQueue, mappings mappingList) {
	var (
		deviceMappings map[uint64]bool
		placementErr   error
	)
	isSystemMemory := func(address uint64) bool {
		mapping := mappings.findMapping(address)
		if isAnonymous(mapping) {
			return true
		}
		if deviceMappings == nil && placementErr == nil {
			deviceMappings, placementErr = i.listDeviceMappings()
		}
		return placementErr == nil && !deviceMappings[uint64(mapping.StartAddr)]
	}
	hasUnpolledRing := false
	for _, found := range foundQueues {
		found.isDescriptorPolled = isSystemMemory(found.address)
		if mapping := mappings.findMapping(found.address); found.isDescriptorPolled && !isAnonymous(mapping) {
			i.descriptorMappings[mappingKey{mapping.StartAddr, mapping.Offset}] = true
		}
		found.isRingPolled = found.isDescriptorPolled && isSystemMemory(found.ringAddress)
		hasUnpolledRing = hasUnpolledRing || !found.isRingPolled
	}
	switch {
	case !hasUnpolledRing:
	case placementErr != nil:
		i.addNoticeOnce("has queues that may be in VRAM and are not polled, so their kernels are unknown: %v", placementErr)
	default:
		i.addNoticeOnce("has queues in VRAM, which is not polled, so their kernels are unknown")
	}
}

// walkList updates the loaded code objects, and reports whether it could.
func (i *inspector) walkList(ctx context.Context) bool {
	if i.loaderState == 0 {
		return false
	}
	readCount, startTime := 0, i.now()
	objects, isComplete := listCodeObjects(func(address uint64, buffer []byte) bool {
		readCount++
		return readCount <= walkReadBurst && i.read(address, buffer)
	}, i.loaderState, i.history.loaded)
	if isComplete {
		i.mutex.Lock()
		i.history.update(objects, timeRange{startTime, i.now()})
		i.mutex.Unlock()
	}
	return i.walkLimiter.WaitN(ctx, min(readCount, walkReadBurst)) == nil && isComplete
}

// resolveKernelObjects reads the symbols for the addresses in i.pendingInspection, and removes each address that it has handled.
func (i *inspector) resolveKernelObjects() {
	var mappings mappingList
	for ; len(i.pendingInspection.kernelObjects) > 0; i.pendingInspection.kernelObjects = i.pendingInspection.kernelObjects[1:] {
		address := i.pendingInspection.kernelObjects[0]
		object := i.history.findLoaded(address)
		if object != nil && object.symbols == nil {
			if mappings == nil && object.source.path != "" {
				mappings, _ = i.readMappings() // without them, the loaded image is read
			}
			i.loadSymbols(object, mappings)
		}
		if (object == nil || !object.mayContain(address)) && isRuntimeBlit(i.read, address) {
			i.mutex.Lock()
			i.history.addRuntimeBlit(address)
			i.mutex.Unlock()
		}
	}
}

func (i *inspector) loadSymbols(object *codeObject, mappings mappingList) {
	symbols, err := readKernelSymbols(i.read, mappings, object)
	if _, isLoaded := new(nodeBuffer).rereadNode(i.read, &object.identity); !isLoaded {
		symbols, err = nil, nil // they may be those of its successor
	}
	if err != nil && !errors.Is(err, errUnreadable) {
		i.addNoticeOnce("has a code object whose kernels cannot be named: read the symbols of %q: %v", object.uri, err)
	}
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.history.setSymbols(object, symbols)
}
