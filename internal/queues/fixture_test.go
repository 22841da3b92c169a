package queues

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/time/rate"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/target"
)

// fakeMemory is the address space of a simulated process.
type fakeMemory struct {
	mappings   mappingList
	contents   [][]byte // of each mapping
	endAddress uint64
}

// addMapping maps size bytes of the file at path, or anonymous memory if path is empty, and returns their address.
func (m *fakeMemory) addMapping(path string, size int) uint64 {
	address := max(m.endAddress, 1<<32) + pageSize
	m.endAddress = (address + uint64(size) + pageSize - 1) &^ (pageSize - 1)
	m.mappings = append(m.mappings, &procfs.ProcMap{
		StartAddr: uintptr(address), EndAddr: uintptr(m.endAddress), Pathname: path, Inode: uint64(len(path)),
		Perms: &procfs.ProcMapPermissions{Read: true, Write: true, Shared: path != ""},
	})
	m.contents = append(m.contents, make([]byte, m.endAddress-address))
	return address
}

func (m *fakeMemory) removeMapping(address uint64) {
	index := slices.Index(m.mappings, m.mappings.findMapping(address))
	m.mappings, m.contents = slices.Delete(m.mappings, index, index+1), slices.Delete(m.contents, index, index+1)
}

// getBytes returns the memory from address to the end of its mapping.
func (m *fakeMemory) getBytes(address uint64) []byte {
	mapping := m.mappings.findMapping(address)
	if mapping == nil {
		return nil
	}
	return m.contents[slices.Index(m.mappings, mapping)][address-uint64(mapping.StartAddr):]
}

func (m *fakeMemory) read(address uint64, buffer []byte) bool {
	return copy(buffer, m.getBytes(address)) == len(buffer)
}

func (m *fakeMemory) writeWords(address uint64, words ...uint64) {
	for i, word := range words {
		byteOrder.PutUint64(m.getBytes(address)[8*i:], word)
	}
}

func (m *fakeMemory) readWord(address uint64) uint64 { return byteOrder.Uint64(m.getBytes(address)) }

// The offsets of the indexes in amd_queue_t.
const writeIndexOffset, readIndexOffset = 56, 128

// fakeQueue is a queue in a [fakeMemory].
type fakeQueue struct {
	*queue
	memory *fakeMemory
}

// addQueue adds an empty queue of the GPU node, whose ring is in a mapping of ringPath.
func (m *fakeMemory) addQueue(id, slotCount uint64, node uint16, ringPath string) fakeQueue {
	q := fakeQueue{&queue{address: m.addMapping("", pageSize), isDescriptorPolled: true, isRingPolled: true}, m}
	q.descriptor = descriptor{id: id, slotCount: slotCount, ringAddress: m.addMapping(ringPath, int(slotCount)*packetSize)}
	q.doorbellSignal = m.addMapping("", 8*pageSize)
	queueObject, agent := q.doorbellSignal+pageSize, q.doorbellSignal+2*pageSize
	m.writeWords(q.address, 1<<32, q.ringAddress, q.doorbellSignal, slotCount, id)
	m.writeWords(q.address+readIndexOffset, 0, readIndexOffset)
	m.writeWords(q.doorbellSignal, math.MaxUint64, m.addMapping("/dev/kfd", pageSize), 0, 0, 0, 0, q.address, 0, 0, queueObject)
	m.writeWords(queueObject, 0, q.ringAddress, agent)
	m.writeWords(agent, 0, (agent+8)^0xf6bc25eb17e6f917, agent, q.address, uint64(node))
	for index := range slotCount {
		q.getSlot(index)[0] = typeInvalid
	}
	return q
}

func (q fakeQueue) getSlot(index uint64) *slot {
	return (*slot)(q.memory.getBytes(q.ringAddress + index%q.slotCount*packetSize))
}

// reserveSlot advances the write index, and returns its previous value.
func (q fakeQueue) reserveSlot() uint64 {
	index := q.memory.readWord(q.address + writeIndexOffset)
	q.memory.writeWords(q.address+writeIndexOffset, index+1)
	return index
}

func (q fakeQueue) enqueuePacket(content slot) { *q.getSlot(q.reserveSlot()) = content }

// retirePackets consumes packetCount packets, and invalidates their headers.
func (q fakeQueue) retirePackets(packetCount uint64) {
	readIndex := q.memory.readWord(q.address + readIndexOffset)
	for index := range packetCount {
		q.getSlot(readIndex + index)[0] = typeInvalid
	}
	q.memory.writeWords(q.address+readIndexOffset, readIndex+packetCount)
}

func newDispatchSlot(kernelObject uint64) (content slot) {
	content = slot{0: typeDispatch, 2: 3, 4: 64, 6: 1, 8: 1, 12: 128, 16: 1, 20: 1}
	byteOrder.PutUint64(content[32:], kernelObject)
	return content
}

// newBarrierSlot returns a barrier that waits for the signal at dependency, unless that is zero.
func newBarrierSlot(dependency uint64) (content slot) {
	const typeBarrierAnd = 3
	content[0] = typeBarrierAnd
	byteOrder.PutUint64(content[8:], dependency)
	return content
}

// getDescriptorOffset returns the address of the symbol with index in an image of [buildImage].
func getDescriptorOffset(index int) uint64 { return 2048 + 64*uint64(index) }

// buildImage returns an ELF library for machine, of one page, that exports symbols.
func buildImage(machine elf.Machine, symbols ...string) []byte {
	const dynamicOffset, hashOffset, symbolsOffset, namesOffset = 256, 512, 768, 1024
	image, names := make([]byte, pageSize), []byte{0}
	entries, hashTable := []elf.Sym64{{}}, []uint32{1, uint32(len(symbols) + 1), uint32(len(symbols)), 0}
	for i, symbol := range symbols {
		entries = append(entries, elf.Sym64{Name: uint32(len(names)), Shndx: 1, Value: getDescriptorOffset(i)})
		hashTable, names = append(hashTable, uint32(i)), append(append(names, symbol...), 0)
	}
	header := elf.Header64{Type: uint16(elf.ET_DYN), Machine: uint16(machine), Phoff: 64, Phentsize: 56, Phnum: 2}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01")
	for offset, table := range map[int]any{
		0: header,
		64: []elf.Prog64{
			{Type: uint32(elf.PT_LOAD), Filesz: pageSize, Memsz: pageSize},
			{Type: uint32(elf.PT_DYNAMIC), Off: dynamicOffset, Vaddr: dynamicOffset, Filesz: 80},
		},
		dynamicOffset: []elf.Dyn64{
			{Tag: int64(elf.DT_HASH), Val: hashOffset}, {Tag: int64(elf.DT_SYMTAB), Val: symbolsOffset},
			{Tag: int64(elf.DT_STRTAB), Val: namesOffset}, {Tag: int64(elf.DT_STRSZ), Val: uint64(len(names))},
		},
		hashOffset: hashTable, symbolsOffset: entries, namesOffset: names,
	} {
		if _, err := binary.Encode(image[offset:], byteOrder, table); err != nil {
			panic(err)
		}
	}
	return image
}

// fakeLoader is HSA's loader in a [fakeMemory].
type fakeLoader struct {
	memory               *fakeMemory
	stateAddress         uint64
	nodeAddresses        []uint64
	loadCount, spareNode uint64 // spareNode is the latest unloaded node, whose addresses the next load reuses
}

func newFakeLoader(memory *fakeMemory) *fakeLoader {
	library := memory.addMapping("/opt/rocm/lib/libhsa-runtime64.so.1", pageSize)
	copy(memory.getBytes(library), buildImage(elf.EM_X86_64, "_amdgpu_r_debug"))
	return &fakeLoader{memory: memory, stateAddress: library + getDescriptorOffset(0)}
}

// loadKernels loads a code object with the kernel symbols, and returns the addresses of their descriptors.
func (l *fakeLoader) loadKernels(symbols ...string) (addresses []uint64) {
	const nodeOffset, executableOffset, uriOffset = 8 * loadBiasWord, 512, 1024
	heap := l.spareNode - nodeOffset
	if l.spareNode == 0 {
		heap = l.memory.addMapping("", 8*pageSize)
	}
	loadBias, descriptorSymbols := heap+pageSize, []string{}
	for i, symbol := range symbols {
		descriptorSymbols, addresses = append(descriptorSymbols, symbol+".kd"), append(addresses, loadBias+getDescriptorOffset(i))
	}
	copy(l.memory.getBytes(loadBias), buildImage(elf.EM_AMDGPU, descriptorSymbols...))
	copy(l.memory.getBytes(heap+uriOffset), fmt.Sprintf("memory://1#offset=0x1000&size=%d", pageSize))
	l.memory.writeWords(heap, 1, 1, heap+executableOffset, 0, 0, pageSize, 0, 0, 0, loadBias, heap+uriOffset)
	l.memory.writeWords(heap+executableOffset+serialOffset, l.loadCount)
	l.nodeAddresses, l.loadCount, l.spareNode = append(l.nodeAddresses, heap+nodeOffset), l.loadCount+1, 0
	l.linkNodes()
	return addresses
}

func (l *fakeLoader) unloadLast() {
	l.nodeAddresses, l.spareNode = l.nodeAddresses[:len(l.nodeAddresses)-1], l.nodeAddresses[len(l.nodeAddresses)-1]
	l.memory.writeWords(l.spareNode-8*loadBiasWord, 0) // as free does
	l.linkNodes()
}

func (l *fakeLoader) linkNodes() {
	addresses := slices.Concat([]uint64{0}, l.nodeAddresses, []uint64{0})
	l.memory.writeWords(l.stateAddress+8, addresses[1])
	for i, address := range l.nodeAddresses {
		l.memory.writeWords(address+8*(nextNodeWord-loadBiasWord), addresses[i+2], addresses[i])
	}
}

// The BPF id, the stream id and the GPUs of the process of a [pipeline]. Each GPU's id is its node.
const (
	testProcessID, testStreamID = 7, 3
	firstNode, secondNode       = 1, 2
	vramPath                    = "/dev/dri/renderD128"
)

func getTestGPU(node uint16) optionalGPU { return event.Known(agents.ID(node)) }

// pipeline runs the inspector, the poller and the timeline of a simulated process in turn, on the test's goroutine. Its clock
// advances by one samplePeriod at each tick.
type pipeline struct {
	*fakeMemory
	*fakeLoader
	t         *testing.T
	now       event.Time
	inspector *inspector
	poller    *processPoller
	timeline  *Timeline
	output    event.Batch
}

func newPipeline(t *testing.T) *pipeline {
	t.Helper()
	p := &pipeline{fakeMemory: &fakeMemory{}, t: t, now: event.Time(time.Hour)}
	p.fakeLoader = newFakeLoader(p.fakeMemory)
	sharedState, memory, getTime := newProcess(&target.Process{ID: testProcessID}), newGuardedMemory(nil), func() event.Time { return p.now }
	sharedState.now = getTime
	p.inspector = newInspector(sharedState, processSource{
		read:         p.read,
		readMappings: func() ([]*procfs.ProcMap, error) { return p.mappings, nil },
		readNodes:    func() nodeTable { return nodeTable{{}, getTestGPU(firstNode), getTestGPU(secondNode)} },
		listDeviceMappings: func() (map[uint64]bool, error) {
			startAddresses := map[uint64]bool{}
			for _, mapping := range p.mappings {
				startAddresses[uint64(mapping.StartAddr)] = mapping.Pathname == vramPath
			}
			return startAddresses, nil
		},
	}, memory, p.now, false)
	p.poller = newProcessPoller(sharedState, memory, p.read, rate.NewLimiter(rate.Inf, 0))
	sampler := &Sampler{processes: map[uint32]*process{testProcessID: sharedState}}
	p.timeline = NewTimeline(sampler, &p.output, func(uint32) event.ProcessID { return testStreamID })
	return p
}

// scanMappings makes the inspector look for queues.
func (p *pipeline) scanMappings() {
	p.inspector.pendingInspection.needsScan = true
	p.inspector.inspect(p.t.Context())
}

// runTicks takes tickCount samples.
func (p *pipeline) runTicks(tickCount int) {
	for range tickCount {
		p.inspector.inspect(p.t.Context())
		p.now = p.now.Add(samplePeriod)
		p.poller.pollProcess(&pollContext{})
		p.timeline.Advance(p.now)
	}
	p.inspector.inspect(p.t.Context())
}

// activityTotals is the sums of the activities of a stream.
type activityTotals struct {
	Times   map[agents.ID]event.GPUTimes
	Kernels map[string]kernelTotal // by symbol
	Lost    uint64
}

type kernelTotal struct {
	Dispatches uint64
	Time       time.Duration
}

// finishStream ends the stream, and returns its totals.
func (p *pipeline) finishStream() activityTotals {
	p.timeline.RemoveProcess(testProcessID, 0)
	totals := activityTotals{Times: map[agents.ID]event.GPUTimes{}, Kernels: map[string]kernelTotal{}}
	for _, activity := range p.output.GPUActivities {
		times := totals.Times[activity.GPU.Value]
		for _, state := range event.GPUStates() {
			times.Add(state, activity.Times.Get(state))
		}
		totals.Times[activity.GPU.Value] = times
		for _, share := range activity.Kernels {
			total := totals.Kernels[share.Kernel.Symbol]
			totals.Kernels[share.Kernel.Symbol] = kernelTotal{total.Dispatches + share.Dispatches, total.Time + share.Time}
		}
	}
	for _, loss := range p.output.Losses {
		totals.Lost += loss.Count
	}
	return totals
}
