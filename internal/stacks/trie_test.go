package stacks

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks/unwind"
)

// fakeThread is a stack that defines only the values that unwinding reads.
type fakeThread struct {
	sp     uint64
	inputs []unwind.Input
}

// newRandomThread simulates an unwinder whose next location depends only on the values read so far, like the real one.
func newRandomThread(random *rand.Rand) fakeThread {
	t := fakeThread{sp: 0x7ffc_0000_0000 + random.Uint64N(1<<20)*wordSize}
	historyHash, offset, registerCount := uint64(1), uint32(0), 0
	for {
		ruleRandom := rand.New(rand.NewPCG(historyHash, 0))
		if ruleRandom.IntN(60) == 0 {
			return t
		}
		input := unwind.Input{IsStackAddress: ruleRandom.IntN(5) == 0}
		if ruleRandom.IntN(20) == 0 && registerCount < int(ehframe.RSP) {
			input.Location = unwind.Location{InRegister: true, Register: ehframe.Register(registerCount)}
			registerCount++
		} else {
			offset += (1 + ruleRandom.Uint32N(1<<ruleRandom.IntN(11))) * wordSize
			input.Offset = offset
		}
		callerIndex := uint64(1)
		if ruleRandom.IntN(8) == 0 { // most functions have one caller
			callerIndex = random.Uint64N(3)
		}
		if input.Value = callerIndex * 16; input.IsStackAddress {
			input.Value += t.sp
		}
		t.inputs, historyHash = append(t.inputs, input), ruleRandom.Uint64()+callerIndex
	}
}

func (t fakeThread) relocateStack(delta uint64) fakeThread {
	t.sp, t.inputs = t.sp+delta, slices.Clone(t.inputs)
	for i := range t.inputs {
		if t.inputs[i].IsStackAddress {
			t.inputs[i].Value += delta
		}
	}
	return t
}

func (t fakeThread) readSlot(node *probe.StackNode, i int) uint64 {
	location := unwind.Location{InRegister: true, Register: ehframe.Register(node.Slots[i])}
	if node.Slots[i] >= windowSlot {
		slotOffset := (node.Slots[i] - windowSlot) * wordSize
		if slotOffset >= node.WindowSize || uint32(node.WindowSize) > windowSize {
			panic("a slot is outside its node's window")
		}
		location = unwind.Location{Offset: node.WindowOffset + uint32(slotOffset)}
	}
	const unrelatedValue = 0xbad
	value := uint64(unrelatedValue)
	if index := slices.IndexFunc(t.inputs, func(input unwind.Input) bool { return input.Location == location }); index >= 0 {
		value = t.inputs[index].Value
	}
	return value - (node.StackAddresses>>i&1)*t.sp
}

// fakeNodeMap models the node map and the lookup in bpf/stack.h.
type fakeNodeMap map[probe.StackKey]probe.StackNode

func (m fakeNodeMap) LookupStackNode(key *probe.StackKey) (probe.StackNode, bool) {
	node, found := m[*key]
	return node, found
}

func (m fakeNodeMap) AddStackNode(key *probe.StackKey, node *probe.StackNode) bool {
	_, exists := m[*key]
	if !exists {
		m[*key] = *node
	}
	return !exists
}

func (m fakeNodeMap) RemoveStackNode(key *probe.StackKey) { delete(m, *key) }

func (m fakeNodeMap) lookupStack(t fakeThread, ip uint64) (stackID uint32, miss probe.Snapshot) {
	miss.MissKey = probe.StackKey{Index: 1, Value: ip}
nodes:
	for node, found := m[miss.MissKey]; found; node, found = m[miss.MissKey] {
		for i := range int(node.Count) {
			miss.MatchedCount++
			if value := t.readSlot(&node, i); value != node.Values[i] {
				miss.MissKey = probe.StackKey{Parent: node.Id, Index: uint32(i), Value: value}
				continue nodes
			}
		}
		if miss.MissKey = (probe.StackKey{Parent: node.Id, Index: uint32(node.Count)}); node.Stack != 0 {
			return node.Stack, miss
		}
	}
	return 0, miss
}

func TestTrieMatchesOnlyInsertedStacks(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodes := fakeNodeMap{}
		stackTrie := &trie{nodes: nodes}
		insertedThreads := map[*nativeStack]fakeThread{}
		var deferredInserts []func() // a lagging tracer inserts from stale misses
		hitCount := 0
		for range 1500 {
			thread := newRandomThread(random)
			id, miss := nodes.lookupStack(thread, 1)
			insertStack := func() {
				stack := &nativeStack{}
				insertedThreads[stack] = thread
				stackTrie.insertStack(miss, thread.inputs, thread.sp, stack)
			}
			switch {
			case id != 0:
				hitCount++
				if insertedThread := insertedThreads[stackTrie.resolveStack(id)]; !slices.Equal(insertedThread.relocateStack(thread.sp-insertedThread.sp).inputs, thread.inputs) {
					t.Fatalf("seed %d: %+v matched the different stack %+v", seed, thread, insertedThread)
				}
			case random.IntN(4) == 0:
				deferredInserts = append(deferredInserts, insertStack)
			default:
				insertStack()
				if id, _ := nodes.lookupStack(thread.relocateStack(1<<30), 1); id != stackTrie.lastStackID {
					t.Fatalf("seed %d: relocated stack %d matched id %d", seed, stackTrie.lastStackID, id)
				}
			}
			if random.IntN(10) == 0 {
				for _, insertStack := range deferredInserts {
					insertStack()
				}
				deferredInserts = nil
			}
			if random.IntN(10) == 0 { // the map evicts a node
				delete(nodes, stackTrie.stacks[random.Uint32N(stackTrie.lastStackID+1)].leafKey)
			}
		}
		if hitCount < 100 || len(insertedThreads) < 100 {
			t.Errorf("seed %d: the trie had %d hits and %d misses, expected at least 100 of each", seed, hitCount, len(insertedThreads))
		}
	}
}

func TestTrieInsertsStacksFromStaleRootMiss(t *testing.T) {
	random, nodes := rand.New(rand.NewPCG(1, 0)), fakeNodeMap{}
	stackTrie := &trie{nodes: nodes}
	_, miss := nodes.lookupStack(fakeThread{}, 1)
	var threads []fakeThread
	for i := range 300 {
		threads = append(threads, newRandomThread(random))
		stackTrie.insertStack(miss, threads[i].inputs, threads[i].sp, &nativeStack{})
	}
	for _, thread := range threads {
		if id, _ := nodes.lookupStack(thread, 1); id == 0 {
			t.Fatalf("%+v is not in the trie", thread)
		}
	}
}

// countingNodeMap counts lookups, each of which is a system call in production.
type countingNodeMap struct {
	fakeNodeMap
	lookupCount int
}

func (m *countingNodeMap) LookupStackNode(key *probe.StackKey) (probe.StackNode, bool) {
	m.lookupCount++
	return m.fakeNodeMap.LookupStackNode(key)
}

func TestTrieLooksUpEachNodeOnce(t *testing.T) {
	const missCount = 300
	random, nodes := rand.New(rand.NewPCG(1, 0)), &countingNodeMap{fakeNodeMap: fakeNodeMap{}}
	stackTrie := &trie{nodes: nodes}
	_, miss := nodes.lookupStack(fakeThread{}, 1)
	for range missCount {
		thread := newRandomThread(random)
		stackTrie.insertStack(miss, thread.inputs, thread.sp, &nativeStack{})
	}
	// Each miss also looks up its own key, and the key at which its branch is inserted.
	if maxLookupCount := len(nodes.fakeNodeMap) + 2*missCount; nodes.lookupCount > maxLookupCount {
		t.Errorf("insertStack made %d node lookups, expected at most %d", nodes.lookupCount, maxLookupCount)
	}
}

func TestTrieReinsertsStackAfterNodeEviction(t *testing.T) {
	random, nodes := rand.New(rand.NewPCG(2, 0)), fakeNodeMap{}
	stackTrie := &trie{nodes: nodes}
	_, rootMiss := nodes.lookupStack(fakeThread{}, 1)
	insertedThreads, reinsertedCount := map[*nativeStack]fakeThread{}, 0
	for range 300 {
		thread, stack := newRandomThread(random), &nativeStack{}
		insertedThreads[stack] = thread
		for range 2 { // the second call caches the nodes
			stackTrie.insertStack(rootMiss, thread.inputs, thread.sp, stack)
		}
		maps.DeleteFunc(nodes, func(_ probe.StackKey, node probe.StackNode) bool { return node.Id%7 == stackTrie.lastNodeID%7 })
		if id, miss := nodes.lookupStack(thread, 1); id == 0 {
			reinsertedCount++
			stackTrie.insertStack(miss, thread.inputs, thread.sp, stack)
		}
		id, _ := nodes.lookupStack(thread, 1)
		if insertedThread := insertedThreads[stackTrie.resolveStack(id)]; id == 0 || !slices.Equal(insertedThread.relocateStack(thread.sp-insertedThread.sp).inputs, thread.inputs) {
			t.Fatalf("thread %+v matched stack id %d, which is the different stack %+v", thread, id, insertedThread)
		}
	}
	if reinsertedCount < 100 {
		t.Errorf("%d stacks were reinserted, expected at least 100", reinsertedCount)
	}
}

func TestTrieNodeCacheIsBounded(t *testing.T) {
	nodes := fakeNodeMap{}
	stackTrie := &trie{nodes: nodes}
	for ip := range uint64(3 * maxCachedNodes) {
		_, miss := nodes.lookupStack(fakeThread{}, ip)
		stackTrie.insertStack(miss, nil, 0, &nativeStack{})
		if stackTrie.lookupNode(miss.MissKey) == nil || len(stackTrie.nodeCache) > maxCachedNodes {
			t.Fatalf("node %d is missing, or the cache size %d exceeds its limit", ip, len(stackTrie.nodeCache))
		}
	}
}

func TestTrieResolvesStackIDAfterMapEviction(t *testing.T) {
	nodes := fakeNodeMap{}
	stackTrie := &trie{nodes: nodes}
	for id := uint32(1); id <= 2*trieCapacity; id++ {
		_, miss := nodes.lookupStack(fakeThread{}, uint64(id))
		stackTrie.insertStack(miss, nil, 0, &nativeStack{hash: uint64(id)})
	}
	const oldestMappedID, oldestRetainedID = trieCapacity*3/2 + 1, trieCapacity + 1
	if id, _ := nodes.lookupStack(fakeThread{}, oldestMappedID); id != oldestMappedID || len(nodes) != trieCapacity/2 {
		t.Errorf("the map has %d nodes, and stack %d matched id %d; expected trieCapacity/2 nodes and equal ids", len(nodes), oldestMappedID, id)
	}
	if stackTrie.resolveStack(oldestRetainedID).hash != oldestRetainedID || stackTrie.resolveStack(oldestRetainedID-1) != nil {
		t.Errorf("stack %d is %+v, and its predecessor is %+v; expected a hash equal to the id, and nil", oldestRetainedID, stackTrie.resolveStack(oldestRetainedID), stackTrie.resolveStack(oldestRetainedID-1))
	}
}

func TestTrieRejectsUnidentifiableStacks(t *testing.T) {
	rootMiss := probe.Snapshot{MissKey: probe.StackKey{Index: 1, Value: 1}}
	slot := unwind.Input{Offset: 8, Value: 5}
	for name, c := range map[string]struct {
		miss  probe.Snapshot
		input unwind.Input
	}{
		"a missing slot":          {rootMiss, unwind.Input{Location: slot.Location, IsMissing: true}},
		"an unaligned slot":       {rootMiss, unwind.Input{Offset: 12}},
		"a node that was evicted": {probe.Snapshot{}, slot},
		"a longer match":          {probe.Snapshot{MissKey: probe.StackKey{Parent: 1}, MatchedCount: 2}, slot},
		"a slot that changed":     {probe.Snapshot{MissKey: probe.StackKey{Parent: 1, Value: 6}, MatchedCount: 1}, slot},
	} {
		nodes := fakeNodeMap{}
		if (&trie{nodes: nodes}).insertStack(c.miss, []unwind.Input{c.input}, 0, &nativeStack{}); len(nodes) > 0 {
			t.Errorf("%s: insertStack added the nodes %+v, expected none", name, nodes)
		}
	}
}
