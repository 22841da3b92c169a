package tracer

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/roctap/roctap/internal/probe"
)

func TestChunkRoundTripsRecords(t *testing.T) {
	sizes := []uintptr{unsafe.Sizeof(probe.Call{}), unsafe.Offsetof(probe.Call{}.Copy.Submission),
		unsafe.Sizeof(probe.Frequency{}), 12}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			c        chunk
			record   recordWords
			expected [][]byte
		)
		for !c.isFull() {
			for range random.IntN(1 << (seed % 8)) {
				record[random.IntN(len(record))] = random.Uint64() >> random.IntN(65)
			}
			rawRecord := probe.Bytes(&record)[:sizes[random.IntN(len(sizes))]]
			c.addRecord(rawRecord)
			expected = append(expected, append(slices.Clone(rawRecord), make([]byte, len(record)*8-len(rawRecord))...))
		}
		if len(c.data) > chunkSize {
			t.Errorf("seed %d: the chunk has %d bytes, expected at most %d", seed, len(c.data), chunkSize)
		}
		var got [][]byte
		for rawRecord := range c.iterateRecords() {
			got = append(got, slices.Clone(rawRecord))
		}
		if !slices.EqualFunc(got, expected, bytes.Equal) {
			t.Errorf("seed %d: iterateRecords yielded %d records that differ from the %d expected", seed, len(got), len(expected))
		}
	}
}

func TestChunkStoresOnlyTimesOfRepeatedCall(t *testing.T) {
	var c chunk
	call := probe.Call{Header: probe.Header{Kind: probe.RecordCall, Process: 1}, Stream: 7}
	c.addRecord(probe.Bytes(&call))
	initialSize := len(c.data)
	call.Start, call.End = 1000, 2000
	c.addRecord(probe.Bytes(&call))
	if size, expected := len(c.data)-initialSize, 2+2*8; size != expected {
		t.Errorf("a repeated call takes %d bytes, expected %d", size, expected)
	}
}
