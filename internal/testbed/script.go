package testbed

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Script builds the input of the workload "script". Its zero value is an empty script.
// GPU indexes are the HIP device numbers in the process.
type Script struct {
	text        strings.Builder
	indentDepth int
	slotCount   int
	hasKernels  bool
}

// NewScriptWorkload returns a workload that runs s.
func (r Release) NewScriptWorkload(t testing.TB, s *Script, options ...Option) *Workload {
	t.Helper()
	path := filepath.Join(TempDir(t), "script.txt")
	RequireNoError(t, writeFile(path, []byte(s.String()), 0o644))
	options = append([]Option{WithArgs(path)}, options...)
	if s.hasKernels {
		return r.newKernelWorkload(t, options...)
	}
	return r.NewWorkload(t, "script", options...)
}

// String returns the script's text.
func (s *Script) String() string { return s.text.String() }

// Buffer is an allocation, or an offset into one.
type Buffer struct {
	Memory MemoryKind
	GPU    int
	Bytes  int // from the offset to the end of the allocation

	slot, offset int
}

// WithOffset returns b advanced by offset bytes.
func (b Buffer) WithOffset(offset int) Buffer {
	b.offset += offset
	b.Bytes -= offset
	return b
}

// Stream is the slot index of a stream in a script.
type Stream int

// The built-in streams.
const (
	NullStream      Stream = iota // handle 0
	PerThreadStream               // handle 2
)

// Event is the slot index of an event in a script.
type Event int

// Graph is the slot index of a graph in a script.
type Graph int

// Copy is one call of a copy function.
type Copy struct {
	// Function is hipMemcpyAsync by default. The others are hipMemcpy, hipMemcpy2D, hipMemcpyHtoD, hipMemcpyDtoH,
	// hipMemcpyDtoD and hipMemcpyPeer, each also with Async; hipMemcpy_spt, hipMemcpyAsync_spt and hipMemcpyWithStream.
	Function string
	Dst, Src Buffer
	Bytes    int      // by default, the smaller of Dst.Bytes and Src.Bytes
	Kind     CopyKind // by default, the actual direction
	Stream   Stream
	Label    string // one word, which becomes [ExpectedCall.Label]
}

func (s *Script) writeLine(words ...any) {
	s.text.WriteString(strings.Repeat("\t", s.indentDepth))
	fmt.Fprintln(&s.text, words...)
}

func (s *Script) writeBlock(body func(), words ...any) {
	s.writeLine(append(words, "{")...)
	s.indentDepth++
	body()
	s.indentDepth--
	s.writeLine("}")
}

func (s *Script) newSlot() int {
	s.slotCount++
	return int(PerThreadStream) + s.slotCount
}

// SetDevice makes gpu the thread's current device. In a new thread, that is device 0.
func (s *Script) SetDevice(gpu int) { s.writeLine("device", gpu) }

// Alloc allocates bytes of memory, which must not be [Array] or [Symbol], with gpu as the current device.
func (s *Script) Alloc(memory MemoryKind, gpu, bytes int) Buffer {
	buffer := Buffer{Memory: memory, GPU: gpu, Bytes: bytes, slot: s.newSlot()}
	s.writeLine("alloc", memory, buffer.slot, gpu, bytes)
	return buffer
}

// Free frees buffer. The script must first wait for the copies that use it.
func (s *Script) Free(buffer Buffer) { s.writeLine("free", buffer.slot) }

// NewStream creates a stream on gpu that does not synchronize with the null stream.
func (s *Script) NewStream(gpu int) Stream {
	stream := Stream(s.newSlot())
	s.writeLine("stream", stream, gpu)
	return stream
}

// DestroyStream destroys stream, whose handle may then be reused.
func (s *Script) DestroyStream(stream Stream) { s.writeLine("destroy", stream) }

// Copy calls the copy function that c describes. If the call fails, the script continues.
func (s *Script) Copy(c Copy) {
	s.writeLine("copy", cmp.Or(c.Function, "hipMemcpyAsync"), cmp.Or(c.Kind, getDirection(c.Src.Memory, c.Dst.Memory)),
		c.Dst.slot, c.Dst.offset, c.Src.slot, c.Src.offset, cmp.Or(c.Bytes, min(c.Dst.Bytes, c.Src.Bytes)), c.Stream, c.Label)
}

// Fill calls hipMemsetAsync on the first bytes of buffer's allocation. It occupies stream as a kernel would.
func (s *Script) Fill(buffer Buffer, bytes int, stream Stream) {
	s.writeLine("fill", buffer.slot, bytes, stream)
}

// RecordEvent creates an event and records it on stream.
func (s *Script) RecordEvent(stream Stream) Event {
	event := Event(s.newSlot())
	s.writeLine("record", event, stream)
	return event
}

// StreamWaitEvent calls hipStreamWaitEvent, so that later work on stream waits for event.
func (s *Script) StreamWaitEvent(stream Stream, event Event) {
	s.writeLine("stream-wait-event", stream, event)
}

// WaitStream calls hipStreamSynchronize.
func (s *Script) WaitStream(stream Stream) { s.writeLine("wait-stream", stream) }

// WaitEvent calls hipEventSynchronize.
func (s *Script) WaitEvent(event Event) { s.writeLine("wait-event", event) }

// WaitDevice calls hipDeviceSynchronize.
func (s *Script) WaitDevice() { s.writeLine("wait-device") }

// CaptureGraph captures the copies, fills and kernels in body, which must all be on stream, into a graph.
func (s *Script) CaptureGraph(stream Stream, body func()) Graph {
	graph := Graph(s.newSlot())
	s.writeBlock(body, "capture", graph, stream)
	return graph
}

// LaunchGraph calls hipGraphLaunch.
func (s *Script) LaunchGraph(graph Graph, stream Stream) { s.writeLine("launch", graph, stream) }

// SetProfiling enables or disables the copy engines' timestamps. A HIP call must precede it.
func (s *Script) SetProfiling(isEnabled bool) { s.writeLine("profile", formatFlag(isEnabled)) }

// Sleep suspends the thread for d.
func (s *Script) Sleep(d time.Duration) { s.writeLine("sleep", d.Nanoseconds()) }

// Spin keeps the CPU busy for d.
func (s *Script) Spin(d time.Duration) { s.writeLine("spin", d.Nanoseconds()) }

// Repeat makes the script run the steps of body repeatCount times. It calls body once.
func (s *Script) Repeat(repeatCount int, body func()) { s.writeBlock(body, "repeat", repeatCount) }

// StartThread starts a thread that runs the steps of body.
func (s *Script) StartThread(body func()) { s.writeBlock(body, "thread") }

// JoinThreads waits for the threads that the current thread started. A thread also joins them when it exits.
func (s *Script) JoinThreads() { s.writeLine("join") }

// MarkReady marks the pause point [PointReady], where the script pauses if [PauseAt] requests it.
func (s *Script) MarkReady() { s.writeLine("ready") }

// Pause unconditionally pauses at point, which must be one word, until [Process.Resume].
func (s *Script) Pause(point PausePoint) { s.writeLine("pause", point) }
