package rocpd

import (
	"encoding/json"
	"math"
	"strconv"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// maybe is an optional value that is encoded as the plain value, or omitted if unknown. Unlike a pointer, it can be
// part of a map key.
type maybe[T any] event.Maybe[T]

func (m maybe[T]) IsZero() bool { return !m.Known }

func (m maybe[T]) MarshalJSON() ([]byte, error) { return json.Marshal(m.Value) }

func (m *maybe[T]) UnmarshalJSON(encoded []byte) error {
	m.Known = true
	return json.Unmarshal(encoded, &m.Value)
}

func extractAttributes(call *event.Call) regionAttributes {
	attributes := regionAttributes{
		Thread: call.Thread, IsCopy: call.IsCopy, EndUnknown: call.End == 0,
		Function: call.Function, Role: call.Role, Outcome: call.Outcome, Status: call.Status,
		Src: extractEndpointAttributes(&call.Src, call.IsCopy), Dst: extractEndpointAttributes(&call.Dst, call.IsCopy),
		Stream: maybe[uint64](call.Stream), Declared: call.Declared, Path: call.Path, BatchSize: call.BatchSize, Weight: call.Weight,
	}
	if call.Allocation != nil {
		attributes.Allocation = maybe[allocationAttributes](event.Known(allocationAttributes{call.Allocation.Kind, maybe[agents.ID](call.Allocation.GPU)}))
	}
	if call.Collective != nil {
		attributes.Collective = maybe[collectiveAttributes](event.Known(newCollectiveAttributes(call.Collective)))
	}
	return attributes
}

func extractEndpointAttributes(endpoint *event.End, isCopy bool) endpointAttributes {
	attributes := endpointAttributes{Memory: endpoint.Memory, MemoryEvidence: endpoint.MemoryEvidence, GPU: maybe[agents.ID](endpoint.GPU), GPUEvidence: endpoint.GPUEvidence}
	if !isCopy {
		attributes.Base = endpoint.Address &^ math.MaxUint32
	}
	return attributes
}

// toCall returns a call in which only the fields of a are set.
func (a *regionAttributes) toCall() event.Call {
	return event.Call{
		Thread: a.Thread, IsCopy: a.IsCopy,
		Function: a.Function, Role: a.Role, Outcome: a.Outcome, Status: a.Status,
		Src: a.Src.toEndpoint(), Dst: a.Dst.toEndpoint(),
		Stream: event.Maybe[uint64](a.Stream), Declared: a.Declared, Path: a.Path, BatchSize: a.BatchSize, Weight: a.Weight,
	}
}

func (a *endpointAttributes) toEndpoint() event.End {
	return event.End{
		Address: a.Base, Memory: a.Memory, MemoryEvidence: a.MemoryEvidence,
		GPU: event.Maybe[agents.ID](a.GPU), GPUEvidence: a.GPUEvidence,
	}
}

func (r recordingRecord) toRecording() *event.Recording {
	return &event.Recording{
		Start: r.Start, WallStart: r.WallStart, Node: event.Node(r.Node), Agents: r.Agents, SamplePeriod: r.SamplePeriod,
	}
}

func newFrameRecord(frame event.Frame) frameRecord {
	return frameRecord{frame.Kind, frame.Function, frame.File, frame.Line, frame.Inlined, frame.Module.Path, frame.Module.BuildID, frame.Offset}
}

func (r frameRecord) toFrame() event.Frame {
	return event.Frame{
		Kind: r.Kind, Function: r.Function, File: r.File, Line: r.Line, Inlined: r.Inlined,
		Module: event.Module{Path: r.Module, BuildID: r.BuildID}, Offset: r.Offset,
	}
}

// regionDetails is the extdata of a region: a JSON array of numbers and nulls, with trailing nulls omitted.
type regionDetails [9]event.Maybe[uint64]

// Indexes into regionDetails. The meaning of 2 to 6 depends on the kind of call.
const (
	attributesIndex = 0
	stackIndex      = 1
	rangesIndex     = 7 // for a range or a mark, the innermost of these is itself

	cpuIndex       = 2
	cpuMHzIndex    = 3
	gpuBusyIndex   = 4
	gpuMHzIndex    = 5
	batchTimeIndex = 6 // the call's duration in nanoseconds, for a copy that has no region, or in version 1 one of zero length

	bytesIndex = 2
	srcIndex   = 3
	dstIndex   = 4

	addressIndex    = 5
	allocatorIndex  = 6
	inUseBytesIndex = 8

	sequenceIndex = 5
)

// omitZero returns value, which is known unless it is zero.
func omitZero(value uint64) event.Maybe[uint64] {
	return event.Maybe[uint64]{Value: value, Known: value != 0}
}

func (d *regionDetails) appendTo(buffer []byte) []byte {
	buffer = append(buffer, '[')
	end := len(buffer)
	for _, number := range d {
		if number.Known {
			buffer = strconv.AppendUint(buffer, number.Value, 10)
			end = len(buffer)
			buffer = append(buffer, ',')
		} else {
			buffer = append(buffer, "null,"...)
		}
	}
	return append(buffer[:end], ']')
}

// parse decodes the output of appendTo and reports whether extdata is valid. It ignores extra elements, which a later
// release may add.
func (d *regionDetails) parse(extdata []byte) (isValid bool) {
	*d = regionDetails{}
	if len(extdata) < 2 || extdata[0] != '[' {
		return false
	}
	for index, offset := 0, 1; ; index, offset = index+1, offset+1 {
		var number event.Maybe[uint64]
		for ; offset < len(extdata) && extdata[offset]-'0' <= 9; offset++ {
			number = event.Known(number.Value*10 + uint64(extdata[offset]-'0'))
		}
		if !number.Known {
			if len(extdata)-offset < len("null") || string(extdata[offset:offset+len("null")]) != "null" {
				return false
			}
			offset += len("null")
		}
		if index < len(d) {
			d[index] = number
		}
		if offset >= len(extdata)-1 || extdata[offset] != ',' {
			return string(extdata[offset:]) == "]"
		}
	}
}

// convertWidth converts number to another integer type.
func convertWidth[To, From uint16 | uint64](number event.Maybe[From]) event.Maybe[To] {
	return event.Maybe[To]{Value: To(number.Value), Known: number.Known}
}

// parseTiming is the inverse of [event.Timing.String].
func parseTiming(name string) event.Timing {
	if name == event.TimingUnknown.String() {
		return event.TimingUnknown
	}
	return event.Timing(name)
}

// cacheSize is the maximum entry count of a cache, so that memory use does not depend on the stream's cardinality.
const cacheSize = 1 << 14

// cache stores values that can be queried from the database again. It is cleared when it is full.
type cache[K comparable, V any] map[K]V

func (c cache[K, V]) put(key K, value V) V {
	if len(c) >= cacheSize {
		clear(c)
	}
	c[key] = value
	return value
}
