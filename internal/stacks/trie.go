package stacks

import (
	"unsafe"

	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks/unwind"
)

// The layout of the buffer that BPF compares with a node: the registers, a header, and a window of stack bytes.
const (
	wordSize   = 8
	windowSize = uint32(unsafe.Sizeof(probe.StackBytes{}.Words))
	windowSlot = uint16((unsafe.Sizeof(probe.Snapshot{}.Registers) + unsafe.Offsetof(probe.StackBytes{}.Words)) / wordSize)
)

// normalizeInput returns the value of input as BPF compares it: a stack address is relative to sp.
func normalizeInput(input unwind.Input, sp uint64) uint64 {
	if input.IsStackAddress {
		return input.Value - sp
	}
	return input.Value
}

// isMissConsistent reports whether the values that BPF matched before miss agree with inputs, which the unwinder read.
func isMissConsistent(miss *probe.Snapshot, inputs []unwind.Input, sp uint64) bool {
	if miss.MissKey == (probe.StackKey{}) || int(miss.MatchedCount) > len(inputs) {
		return false
	}
	// The mismatched slot must have the same value in the snapshot. A Value of zero can also mean that no slot mismatched.
	return miss.MatchedCount == 0 || miss.MissKey.Value == 0 || miss.MissKey.Value == normalizeInput(inputs[miss.MatchedCount-1], sp)
}

// buildBranch returns the nodes, without ids, that extend the trie from the key of miss through the remaining inputs.
// It returns nil if inputs cannot identify the stack. bpf/stack.h describes the trie.
func buildBranch(miss *probe.Snapshot, inputs []unwind.Input, sp uint64) []probe.StackNode {
	nodes := make([]probe.StackNode, 1)
	for _, input := range inputs[miss.MatchedCount:] {
		if input.IsMissing || input.Offset%wordSize != 0 {
			return nil
		}
		node := &nodes[len(nodes)-1]
		windowOffset := input.Offset / windowSize * windowSize
		if int(node.Count) == len(node.Slots) || !input.InRegister && node.WindowSize > 0 && windowOffset != node.WindowOffset {
			nodes = append(nodes, probe.StackNode{})
			node = &nodes[len(nodes)-1]
		}
		slot := uint16(input.Register)
		if !input.InRegister {
			slot = windowSlot + uint16((input.Offset-windowOffset)/wordSize)
			node.WindowOffset, node.WindowSize = windowOffset, max(node.WindowSize, uint16(input.Offset-windowOffset+wordSize))
		}
		if input.IsStackAddress {
			node.StackAddresses |= 1 << node.Count
		}
		node.Slots[node.Count], node.Values[node.Count] = slot, normalizeInput(input, sp)
		node.Count++
	}
	return nodes
}

// trieCapacity is the number of stacks retained in user space. Each is removed from the BPF map after half as many
// insertions, so that the ids in call records that are still queued can be resolved.
const trieCapacity = 1 << 16

// maxCachedNodes bounds the user-space cache of BPF's nodes to about 1 MB.
const maxCachedNodes = 1 << 11

// trie maintains the BPF stack trie, and maps its stack ids to stacks.
type trie struct {
	nodes       nodeMap
	nodeCache   map[probe.StackKey]*probe.StackNode
	lastNodeID  uint32
	lastStackID uint32
	stacks      [trieCapacity]cachedStack
}

// nodeMap is the BPF map that stores the trie's nodes.
type nodeMap interface {
	LookupStackNode(*probe.StackKey) (probe.StackNode, bool)
	AddStackNode(*probe.StackKey, *probe.StackNode) bool
	RemoveStackNode(*probe.StackKey)
}

type cachedStack struct {
	id      uint32
	leafKey probe.StackKey
	native  *nativeStack
}

// insertStack adds stack, which BPF missed, to the trie. inputs are the values that unwinding read, and sp is the
// innermost stack pointer. Nodes may have been inserted since miss, so it first continues BPF's lookup.
func (t *trie) insertStack(miss probe.Snapshot, inputs []unwind.Input, sp uint64, stack *nativeStack) {
	if !isMissConsistent(&miss, inputs, sp) {
		return
	}
	delete(t.nodeCache, miss.MissKey) // BPF may have evicted it
	for node := t.lookupNode(miss.MissKey); node != nil; node = t.lookupNode(miss.MissKey) {
		miss.MissKey = probe.StackKey{Parent: node.Id, Index: uint32(node.Count)}
		for i, expected := range node.Values[:node.Count] {
			if int(miss.MatchedCount) >= len(inputs) || inputs[miss.MatchedCount].IsMissing {
				return
			}
			value := normalizeInput(inputs[miss.MatchedCount], sp)
			if miss.MatchedCount++; value != expected {
				miss.MissKey.Index, miss.MissKey.Value = uint32(i), value
				break
			}
		}
		if node.Stack != 0 && miss.MissKey.Index == uint32(node.Count) {
			return
		}
	}
	if nodes := buildBranch(&miss, inputs, sp); nodes != nil {
		t.insertBranch(miss.MissKey, nodes, stack)
	}
}

// lookupNode returns the node at key, or nil. Nodes are cached, because a lagging tracer traverses the same nodes for
// many misses, and a system call for each would increase the lag. Nodes are immutable, so a stale entry for an evicted
// node can only produce an unreachable branch.
func (t *trie) lookupNode(key probe.StackKey) *probe.StackNode {
	if node := t.nodeCache[key]; node != nil {
		return node
	}
	node, found := t.nodes.LookupStackNode(&key)
	if !found {
		return nil
	}
	if t.nodeCache == nil || len(t.nodeCache) >= maxCachedNodes {
		t.nodeCache = map[probe.StackKey]*probe.StackNode{}
	}
	t.nodeCache[key] = &node
	return &node
}

// insertBranch assigns ids to nodes and inserts them at key. The last node identifies stack.
func (t *trie) insertBranch(key probe.StackKey, nodes []probe.StackNode, stack *nativeStack) {
	id := max(t.lastStackID+1, 1)
	keys := make([]probe.StackKey, len(nodes))
	for i := range nodes {
		t.lastNodeID = max(t.lastNodeID+1, 1)
		keys[i], nodes[i].Id = key, t.lastNodeID
		key = probe.StackKey{Parent: t.lastNodeID, Index: uint32(nodes[i].Count)}
	}
	nodes[len(nodes)-1].Stack = id
	for i := range nodes {
		if !t.nodes.AddStackNode(&keys[i], &nodes[i]) {
			return
		}
	}
	t.lastStackID = id
	t.stacks[id%trieCapacity] = cachedStack{id, keys[len(keys)-1], stack}
	if evictedStack := &t.stacks[(id+trieCapacity/2)%trieCapacity]; evictedStack.native != nil {
		t.nodes.RemoveStackNode(&evictedStack.leafKey)
	}
}

// resolveStack returns the stack with id, or nil if it is no longer retained.
func (t *trie) resolveStack(id uint32) *nativeStack {
	if cachedEntry := &t.stacks[id%trieCapacity]; cachedEntry.id == id {
		return cachedEntry.native
	}
	return nil
}
