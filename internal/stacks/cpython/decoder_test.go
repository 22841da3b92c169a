package cpython

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/testbed"
)

// newCodeRecords returns the records of a CPython 3.12 code object that has one instruction, on line 5.
func newCodeRecords(epoch uint32, id uint64, name string) (records [][]byte) {
	for i, text := range []string{name, "file.py", "\xd0\x00\x00"} {
		r := probe.PythonCodeRecord{
			Id: id, Epoch: epoch, Minor: 12, FirstLine: 5, Text: probe.PythonText(i), Size: uint32(len(text)), Width: 1,
		}
		r.Header.Kind = probe.RecordPythonCode
		data := probe.Bytes(&r)
		records = append(records, append(data[:len(data)-len(r.Data)], text...))
	}
	return records
}

const stackHash = 9

func newStackRecord(firstIndex uint16, end probe.PythonEnd, codeIDs ...uint64) [][]byte {
	r := probe.PythonStackRecord{Hash: stackHash, First: firstIndex, Count: uint8(len(codeIDs)), End: end}
	r.Header.Kind = probe.RecordPythonStack
	for i, code := range codeIDs {
		r.Frames[i].Code = code
	}
	data := probe.Bytes(&r)
	return [][]byte{data[:len(data)-binary.Size(r.Frames[len(codeIDs):])]}
}

func TestDecoderReassemblesStacks(t *testing.T) {
	f, g := newCodeRecords(0, 1, "f"), newCodeRecords(0, 2, "g")
	head, tail := newStackRecord(0, probe.PythonMore, 1), newStackRecord(1, probe.PythonRoot, 2)
	partial := newStackRecord(0, probe.PythonUnreadable, 1)
	for name, c := range map[string]struct {
		records  [][]byte
		expected string
	}{
		"complete":          {slices.Concat(f, g, head, tail), "f g"},
		"no records":        {nil, markerLost},
		"no tail":           {slices.Concat(f, g, head), markerLost},
		"no head":           {slices.Concat(f, g, tail), markerLost},
		"incomplete code":   {slices.Concat(f, g[:2], head, tail), "f " + markerLost},
		"resent":            {slices.Concat(f[:1], f, g, head, head, tail), "f g"},
		"unreadable":        {slices.Concat(f, partial), "f " + markerUnreadable},
		"readable later":    {slices.Concat(f, partial, g, head, tail), "f g"},
		"unreadable later":  {slices.Concat(f, g, head, tail, partial), "f g"},
		"across epochs":     {slices.Concat(f, newCodeRecords(1, 1, "f"), g, head, tail), "f g"},
		"two newer epochs":  {slices.Concat(f, g, head, tail, newCodeRecords(1, 1, "f"), newCodeRecords(2, 1, "f")), markerLost},
		"one newer epoch":   {slices.Concat(f, g, head, tail, newCodeRecords(7, 1, "f")), "f g"},
		"from a past epoch": {slices.Concat(newCodeRecords(1, 1, "f"), f, g, head, tail), "f g"},
	} {
		var d Decoder
		for _, record := range c.records {
			testbed.RequireNoError(t, d.AddRecord(record))
		}
		stack, _ := d.LookupStack(stackHash)
		if got := joinFunctionNames(InterleaveStacks(nil, stack)); got != c.expected {
			t.Errorf("%s: got %q, expected %q", name, got, c.expected)
		}
	}
}

func FuzzDecoder(f *testing.F) {
	separator := []byte("||")
	f.Add(bytes.Join(slices.Concat(newCodeRecords(0, 1, "f"), newStackRecord(0, probe.PythonMore, 1, 0), newStackRecord(2, probe.PythonRoot, 1)), separator))
	f.Fuzz(func(t *testing.T, records []byte) {
		var d Decoder
		for record := range bytes.SplitSeq(records, separator) {
			_ = d.AddRecord(record) // a malformed record must not corrupt the decoder
		}
		stack, ok := d.LookupStack(stackHash)
		if !ok && stack.truncationMarker == "" {
			t.Error("a missing stack has no marker")
		}
		for _, frame := range InterleaveStacks(nil, stack) {
			if frame.Function == "" {
				t.Error("a frame has no name")
			}
		}
	})
}
