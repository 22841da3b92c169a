package testbed

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// RandomConfig configures a random script. Each comment gives the default for a zero field.
type RandomConfig struct {
	GPUs        int          // 2
	Threads     int          // 3
	Copies      int          // 60, per thread
	MemoryKinds []MemoryKind // every kind that the release supports
}

// GenerateScript returns a script that is determined by seed and config. It mixes threads, GPUs, streams, copy functions,
// memory kinds, waits, reallocations, and correct, incorrect and default copy kinds. Its initial buffers and streams
// exist at [PointReady]. Every call succeeds, and each copy has a unique size.
func (r Release) GenerateScript(seed uint64, config RandomConfig) *Script {
	config.GPUs, config.Threads, config.Copies = cmp.Or(config.GPUs, 2), cmp.Or(config.Threads, 3), cmp.Or(config.Copies, 60)
	if config.MemoryKinds == nil {
		config.MemoryKinds = []MemoryKind{Device, Pinned, Device, Pageable, Registered, Managed}
		if r.HasVirtualMemory() {
			config.MemoryKinds = append(config.MemoryKinds, Virtual)
		}
	}
	g := &scriptGenerator{Script: &Script{}, Rand: rand.New(rand.NewPCG(seed, 0)), config: config, usedSizes: map[int]bool{}}

	var sharedStreams []Stream
	for gpu := range config.GPUs {
		sharedStreams = append(sharedStreams, g.NewStream(gpu))
	}
	threads := make([]randomThread, config.Threads)
	for i := range threads {
		thread := &threads[i]
		thread.scriptGenerator = g
		thread.streams = append([]Stream{NullStream, PerThreadStream, g.NewStream(g.IntN(config.GPUs))}, sharedStreams...)
		for j := range max(len(config.MemoryKinds), 2) {
			thread.buffers = append(thread.buffers, g.allocBuffer(config.MemoryKinds[j%len(config.MemoryKinds)]))
		}
	}
	g.MarkReady()
	for i := range threads[1:] {
		g.StartThread(threads[i+1].generateSteps)
	}
	threads[0].generateSteps()
	return g.Script
}

// randomBufferBytes exceeds 1 MiB, the threshold at which HIP changes its method for pageable and peer copies.
const randomBufferBytes = 2 << 20

type scriptGenerator struct {
	*Script
	*rand.Rand
	config    RandomConfig
	usedSizes map[int]bool // the copy sizes already used
}

func (g *scriptGenerator) pickRandom[T any](choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *scriptGenerator) allocBuffer(memory MemoryKind) Buffer {
	return g.Alloc(memory, g.IntN(g.config.GPUs), randomBufferBytes)
}

// newSize returns an unused copy size. Half are at most 16 KiB, up to which HIP can be configured to bypass HSA.
func (g *scriptGenerator) newSize() int {
	for {
		size := 1 + g.IntN(g.pickRandom(256, 16<<10, 256<<10, randomBufferBytes))
		if !g.usedSizes[size] {
			g.usedSizes[size] = true
			return size
		}
	}
}

// A randomThread generates one thread's commands. It owns its buffers, so it knows when they can be freed.
type randomThread struct {
	*scriptGenerator
	buffers []Buffer
	streams []Stream
}

func (t *randomThread) generateSteps() {
	for range t.config.Copies {
		t.generateCopy()
		switch t.IntN(20) {
		case 0, 1:
			t.WaitStream(t.pickStream())
		case 2:
			t.WaitEvent(t.RecordEvent(t.pickStream()))
		case 3:
			t.WaitDevice()
		case 4:
			t.Sleep(time.Duration(t.IntN(1000)) * time.Microsecond)
		case 5:
			t.waitForStreams() // the null and per-thread streams are per device
			t.SetDevice(t.IntN(t.config.GPUs))
		case 6:
			t.waitForStreams()
			i := t.IntN(len(t.buffers))
			t.Free(t.buffers[i])
			t.buffers[i] = t.allocBuffer(t.pickRandom(t.config.MemoryKinds...))
		}
	}
	t.waitForStreams()
}

func (t *randomThread) pickStream() Stream { return t.pickRandom(t.streams...) }

func (t *randomThread) waitForStreams() {
	for _, stream := range t.streams {
		t.WaitStream(stream)
	}
}

func (t *randomThread) generateCopy() {
	bufferIndexes := t.Perm(len(t.buffers))
	dst, src, size := t.buffers[bufferIndexes[0]], t.buffers[bufferIndexes[1]], t.newSize()
	actualKind := getDirection(src.Memory, dst.Memory)
	functions := []string{"hipMemcpy", "hipMemcpy_spt", "hipMemcpyWithStream", "hipMemcpyAsync_spt"}
	functions = append(functions, slices.Repeat([]string{"hipMemcpyAsync"}, 4)...)
	if actualKind != HtoH {
		functions = append(functions, fmt.Sprint("hipMemcpy", actualKind), fmt.Sprint("hipMemcpy", actualKind, "Async"))
	}
	if actualKind == DtoD {
		functions = append(functions, "hipMemcpyPeer", "hipMemcpyPeerAsync")
	}
	kind := t.pickRandom(actualKind, actualKind, KindDefault, t.pickRandom(HtoD, DtoH, DtoD))
	if src.Memory == Pageable && dst.Memory == Pageable && kind != KindDefault {
		kind = actualKind // HIP 5.2 validates the kind only for these copies
	}
	offsetLimit := randomBufferBytes - size + 1
	t.Copy(Copy{
		Function: t.pickRandom(functions...),
		Dst:      dst.WithOffset(t.IntN(offsetLimit)),
		Src:      src.WithOffset(t.IntN(offsetLimit)),
		Bytes:    size,
		Kind:     kind,
		Stream:   t.pickStream(),
	})
}
