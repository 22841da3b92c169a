package cpython

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// Decoder reassembles the Python stacks of one process from BPF's records. The zero value is ready to use.
//
// BPF starts a new epoch after every 16 MiB of records, summed over all processes, and then resends each stack and code
// object on its next use. A Decoder therefore retains only the last two epochs in which it received records.
type Decoder struct {
	current, previous epoch
}

type epoch struct {
	number uint32
	codes  map[uint64]*receivedCode
	stacks map[uint64]*receivedStack
}

// receivedCode is a code object that is being reassembled. Two threads may send the same one concurrently, and a full
// ring buffer may interrupt either. Each fragment therefore carries its offset, and may continue another sender's.
type receivedCode struct {
	code
	nextText    probe.PythonText // greater than probe.PythonLines once the code object is complete
	partialText []byte
}

type receivedStack struct {
	frames     []probe.PythonFrame
	frameCount int // the frame count when end was received
	end        probe.PythonEnd
}

var errRecordSize = errors.New("decode Python record: size does not match its header")

// AddRecord decodes record, of kind [probe.RecordPythonStack] or [probe.RecordPythonCode]. It does not retain record.
func (d *Decoder) AddRecord(record []byte) error {
	kind := probe.Decode[probe.Header](record).Kind
	switch kind {
	case probe.RecordPythonStack:
		return d.addFrames(record)
	case probe.RecordPythonCode:
		return d.addText(record)
	}
	return fmt.Errorf("decode Python record: unexpected kind %d", kind)
}

// selectEpoch returns the tables of the epoch with number, and creates them if necessary. The tables of an epoch older
// than the last two are not retained.
func (d *Decoder) selectEpoch(number uint32) epoch {
	for _, e := range []epoch{d.current, d.previous} {
		if e.stacks != nil && e.number == number {
			return e
		}
	}
	e := epoch{number, map[uint64]*receivedCode{}, map[uint64]*receivedStack{}}
	if number >= d.current.number {
		d.current, d.previous = e, d.current
	} else if number >= d.previous.number {
		d.previous = e
	}
	return e
}

func (d *Decoder) addText(record []byte) error {
	fragment := probe.Decode[probe.PythonCodeRecord](record)
	payloadSize := len(record) - int(unsafe.Offsetof(fragment.Data))
	if payloadSize < 0 || payloadSize > len(fragment.Data) {
		return errRecordSize
	}
	codes := d.selectEpoch(fragment.Epoch).codes
	c := codes[fragment.Id]
	if c == nil {
		c = &receivedCode{minorVersion: fragment.Minor, firstLine: int(fragment.FirstLine), firstTraceable: int(fragment.FirstTraceable)}
		codes[fragment.Id] = c
	}
	if fragment.Text != c.nextText || int(fragment.Offset) != len(c.partialText) {
		return nil
	}
	if c.partialText = append(c.partialText, fragment.Data[:payloadSize]...); len(c.partialText) < int(fragment.Size) {
		return nil
	}
	switch c.nextText {
	case probe.PythonName:
		c.name = cmp.Or(decodeString(c.partialText, int(fragment.Width)), "<unnamed>")
	case probe.PythonFile:
		c.file = decodeString(c.partialText, int(fragment.Width))
	case probe.PythonLines:
		c.lineTable = c.partialText
	}
	c.nextText, c.partialText = c.nextText+1, nil
	return nil
}

func (d *Decoder) addFrames(record []byte) error {
	fragment := probe.Decode[probe.PythonStackRecord](record)
	payloadSize := len(record) - int(unsafe.Offsetof(fragment.Frames))
	firstIndex, frameCount := int(fragment.First), int(fragment.Count)
	if frameCount > len(fragment.Frames) || payloadSize != frameCount*int(unsafe.Sizeof(fragment.Frames[0])) {
		return errRecordSize
	}
	stacks := d.selectEpoch(fragment.Epoch).stacks
	s := stacks[fragment.Hash]
	if s == nil {
		s = new(receivedStack)
		stacks[fragment.Hash] = s
	}
	if firstIndex > len(s.frames) || firstIndex+frameCount < len(s.frames) && s.end != probe.PythonMore {
		return nil
	}
	s.frames = append(s.frames, fragment.Frames[min(len(s.frames)-firstIndex, frameCount):frameCount]...)
	if fragment.End != probe.PythonMore {
		s.frameCount, s.end = firstIndex+frameCount, fragment.End
	}
	return nil
}

// LookupStack returns the stack with hash. It reports false if the stack has not been received, which means that the ring
// buffer was full if d has been given every record. The result then has no frames and is marked as truncated.
func (d *Decoder) LookupStack(hash uint64) (Stack, bool) {
	for _, e := range []epoch{d.current, d.previous} {
		if s := e.stacks[hash]; s != nil && s.end != probe.PythonMore {
			return e.resolveStack(s), true
		}
	}
	return Stack{truncationMarker: markerLost}, false
}

func (e epoch) resolveStack(received *receivedStack) Stack {
	var stack Stack
	firstUnassigned := 0 // frames from this index on get their loopAddress from the next entry frame
	for _, f := range received.frames[:received.frameCount] {
		if f.Code == 0 {
			for ; firstUnassigned < len(stack.frames); firstUnassigned++ {
				stack.frames[firstUnassigned].loopAddress = uint64(f.Loop)
			}
			continue
		}
		c := e.codes[f.Code]
		if c == nil || c.nextText <= probe.PythonLines {
			stack.truncationMarker = markerLost
			return stack
		}
		stack.isPairedByOrder = c.minorVersion < 12
		if c.minorVersion > 10 && int(f.Instruction) < c.firstTraceable {
			continue
		}
		stack.frames = append(stack.frames, frame{
			Kind: event.PythonFrame, Function: c.name, File: c.file, Line: c.findLine(int(f.Instruction)),
			loopAddress: uint64(f.Loop),
		})
	}
	switch received.end {
	case probe.PythonTooDeep:
		stack.truncationMarker = markerTooDeep
	case probe.PythonUnreadable:
		stack.truncationMarker = markerUnreadable
	}
	return stack
}
