package queues

import (
	"math"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/transfer"
)

const (
	// maxDescriptorMappingSize is the size of the largest mapping that is searched. The runtime gives each amd_queue_t a page
	// between guard pages.
	maxDescriptorMappingSize = 4 * pageSize
	maxQueueCount            = 1024 // for each scan

	// unknownNode stands for a GPU that cannot be identified. Node 0 is always a CPU.
	unknownNode = 0
)

type optionalGPU = event.Maybe[agents.ID]

// nodeTable is the GPUs of a process, indexed by its runtime's node numbers.
type nodeTable []optionalGPU

func readNodeTable(pid int, allAgents agents.List) nodeTable {
	openMinors, _ := transfer.ListRenderNodes(pid)
	return transfer.NumberNodes(allAgents, openMinors)
}

// lookupGPU returns the GPU with the number node. If the process has only one, that is also the result for [unknownNode].
func (t nodeTable) lookupGPU(node uint16) optionalGPU {
	if firstIndex := slices.IndexFunc(t, func(gpu optionalGPU) bool { return gpu.Known }); node == unknownNode && firstIndex == len(t)-1 {
		node = uint16(firstIndex)
	}
	if int(node) < len(t) {
		return t[node]
	}
	return optionalGPU{}
}

// mappingList is the mappings of a process, in order of address.
type mappingList []*procfs.ProcMap

// findMapping returns the mapping that contains address, or nil.
func (l mappingList) findMapping(address uint64) *procfs.ProcMap {
	index, _ := slices.BinarySearchFunc(l, address, func(mapping *procfs.ProcMap, address uint64) int {
		if uint64(mapping.EndAddr) <= address {
			return -1
		}
		return 1
	})
	if index == len(l) || uint64(l[index].StartAddr) > address {
		return nil
	}
	return l[index]
}

func isAnonymous(mapping *procfs.ProcMap) bool { return mapping.Inode == 0 }

func isDriverMapping(mapping *procfs.ProcMap) bool {
	return strings.HasSuffix(strings.TrimSuffix(mapping.Pathname, " (deleted)"), "/kfd")
}

// mayHoldDescriptor reports whether mapping could be an amd_queue_t. The mappings of /dev/kfd are registers and doorbells,
// and those of other devices than render nodes may be too, so they are never read.
func mayHoldDescriptor(mapping *procfs.ProcMap) bool {
	if !mapping.Perms.Write || mapping.EndAddr-mapping.StartAddr > maxDescriptorMappingSize {
		return false
	}
	return isAnonymous(mapping) && !strings.HasPrefix(mapping.Pathname, "[") || strings.HasPrefix(mapping.Pathname, "[anon:") ||
		mapping.Perms.Shared && strings.Contains(mapping.Pathname, "/renderD")
}

// foundQueue is a queue with its indexes at the time of its discovery.
type foundQueue struct {
	*queue
	indexes
	node uint16 // the runtime's number for its GPU, or [unknownNode]
}

// findQueue returns the queue whose amd_queue_t is at address, unless there is none or skippedIDs has its id.
func findQueue(read readFunc, mappings mappingList, skippedIDs map[uint64]bool, address uint64) (_ foundQueue, isFound bool) {
	// The words of the runtime's object behind a signal.
	const kindWord, doorbellWord, queueWord, objectWord, kindDoorbell = 0, 1, 6, 9, math.MaxUint64

	var data [descriptorSize]byte
	if !read(address, data[:]) {
		return foundQueue{}, false
	}
	parsedDescriptor, currentIndexes, isValid := parseDescriptor(&data)
	if !isValid || skippedIDs[parsedDescriptor.id] {
		return foundQueue{}, false
	}
	// A forked child can have a copy of its parent's descriptor, but the driver does not let it inherit the doorbell.
	signal := read.readWords(parsedDescriptor.doorbellSignal, objectWord+1)
	if signal == nil || signal[queueWord] != address || signal[kindWord] < kindDoorbell-1 ||
		mappings.findMapping(signal[doorbellWord]) == nil || mappings.findMapping(parsedDescriptor.ringAddress) == nil {
		return foundQueue{}, false
	}
	return foundQueue{&queue{descriptor: parsedDescriptor, address: address}, currentIndexes, findNode(read, signal[objectWord], parsedDescriptor.ringAddress)}, true
}

// findNode returns the runtime's number for the GPU of a queue, or [unknownNode]. doorbellObject is a base class of the
// runtime's queue object. That has ringAddress and, a few words later, a pointer to its agent.
func findNode(read readFunc, doorbellObject, ringAddress uint64) uint16 {
	const searchedWordCount, maxAgentDistance = 40, 6
	words := read.readWords(doorbellObject, searchedWordCount)
	ringIndex := slices.Index(words, ringAddress)
	if ringIndex < 0 {
		return unknownNode
	}
	for _, pointer := range words[ringIndex+1 : min(ringIndex+1+maxAgentDistance, len(words))] {
		if node := readAgentNode(read, pointer); node != unknownNode {
			return node
		}
	}
	return unknownNode
}

// readAgentNode returns the node of the GPU agent at address, or [unknownNode] if there is none. It is the user-space
// equivalent of read_agent in bpf/submission.h, which describes the layout.
func readAgentNode(read readFunc, address uint64) uint16 {
	const agentCheckWord, maxNodeCount = 0xf6bc25eb17e6f917, 1024
	words := read.readWords(address, 7)
	if words == nil || words[1] != (address+8)^agentCheckWord {
		return unknownNode
	}
	for _, nodeAndType := range []uint64{words[3], words[4], words[6]} {
		if nodeAndType != 0 && nodeAndType < maxNodeCount { // the type of a GPU is zero
			return uint16(nodeAndType)
		}
	}
	return unknownNode
}

// findQueues returns the queues in mappings other than skippedIDs, and at most [maxQueueCount]. It searches a mapping only if
// shouldRead accepts it.
func findQueues(read readFunc, mappings mappingList, skippedIDs map[uint64]bool, shouldRead func(*procfs.ProcMap) bool) (queues []foundQueue) {
	if !slices.ContainsFunc(mappings, isDriverMapping) {
		return nil
	}
	for _, mapping := range mappings {
		if !mayHoldDescriptor(mapping) || !shouldRead(mapping) {
			continue
		}
		for address := mapping.StartAddr; address < mapping.EndAddr && len(queues) < maxQueueCount; address += pageSize {
			if found, isFound := findQueue(read, mappings, skippedIDs, uint64(address)); isFound {
				queues = append(queues, found)
			}
		}
	}
	return queues
}

// queueIDSet is the queues that have been found. A gap among their ids is a queue that was destroyed before any scan found it.
type queueIDSet struct {
	found map[uint64]bool
	endID uint64
	// The number of missing ids at the previous scan, and the number that need no report.
	previousMissingCount, reportedCount uint64
}

func (s *queueIDSet) add(id uint64) {
	if s.found == nil {
		s.found = map[uint64]bool{}
	}
	s.found[id], s.endID = true, max(s.endID, id+1)
}

// hasNewGap reports whether more ids are missing than have been reported, both now and at the previous call. One scan can miss
// a queue that is created while it runs. If isBaseline is set, the gaps so far are accepted.
func (s *queueIDSet) hasNewGap(isBaseline bool) bool {
	missingCount := s.endID - uint64(len(s.found))
	confirmedCount := min(missingCount, s.previousMissingCount)
	if s.previousMissingCount = missingCount; isBaseline {
		s.reportedCount = missingCount
	}
	isNew := confirmedCount > s.reportedCount
	s.reportedCount = max(s.reportedCount, confirmedCount)
	return isNew
}
