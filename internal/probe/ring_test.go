package probe

import (
	"bytes"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

// newTestRing returns a ring buffer of size bytes, and a function that submits a record of 1 to 400 bytes to it.
// flags is passed to bpf_ringbuf_output.
func newTestRing(t *testing.T, size uint32, flags int32) (*ebpf.Map, func([]byte)) {
	testbed.RequireRoot(t)
	m, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: size})
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { m.Close() })
	// The context of a syscall program is ordinary memory. Here it holds the length, followed by the record.
	instructions := asm.Instructions{asm.LoadMem(asm.R3, asm.R1, 0, asm.DWord), asm.JGT.Imm(asm.R3, 400, "end")}
	for offset := int16(0); offset < 400; offset += 8 {
		instructions = append(instructions, asm.LoadMem(asm.R0, asm.R1, 8+offset, asm.DWord), asm.StoreMem(asm.RFP, offset-400, asm.R0, asm.DWord))
	}
	instructions = append(instructions,
		asm.LoadMapPtr(asm.R1, m.FD()), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, -400), asm.Mov.Imm(asm.R4, flags),
		asm.FnRingbufOutput.Call(), asm.Mov.Imm(asm.R0, 0).WithSymbol("end"), asm.Return())
	const sleepable = 1 << 4
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.Syscall, Instructions: instructions, License: "MIT", Flags: sleepable})
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { program.Close() })
	return m, func(record []byte) {
		input := struct {
			Length uint64
			Data   [400]byte
		}{Length: uint64(len(record))}
		copy(input.Data[:], record)
		_, err := program.Run(&ebpf.RunOptions{Context: input})
		testbed.RequireNoError(t, err)
	}
}

func TestRingConsumerReadsWrappedRecordsWithoutWakeup(t *testing.T) {
	m, submitRecord := newTestRing(t, 4096, unix.BPF_RB_NO_WAKEUP)
	var got atomic.Pointer[[]byte]
	consumer, err := new(Probes).startConsumer(m, time.Hour, func(record []byte) { got.Store(new(bytes.Clone(record))) })
	testbed.RequireNoError(t, err)
	defer consumer.Close()
	for i := range 2000 {
		record := make([]byte, 1+i%400)
		for j := range record {
			record[j] = byte(i + j)
		}
		submitRecord(record)
		if consumer.Sync(); got.Load() == nil || !bytes.Equal(*got.Load(), record) {
			t.Fatalf("record %d: the handler received %v, expected %v", i, got.Load(), record)
		}
	}
}

func TestRingConsumerWakesOnEveryRecord(t *testing.T) {
	m, submitRecord := newTestRing(t, 4096, 0)
	firstBytes := make(chan byte)
	consumer, err := new(Probes).startConsumer(m, time.Hour, func(record []byte) { firstBytes <- record[0] })
	testbed.RequireNoError(t, err)
	defer consumer.Close()
	for i := range 2000 {
		submitRecord([]byte{byte(i)})
		select {
		case got := <-firstBytes:
			if got != byte(i) {
				t.Fatalf("record %d: the first byte is %d, expected %d", i, got, byte(i))
			}
		case <-time.After(time.Minute):
			t.Fatalf("record %d did not wake the consumer", i)
		}
	}
}

func TestRingReaderDrainExcludesLaterRecords(t *testing.T) {
	const recordCount = 20
	m, submitRecord := newTestRing(t, 4096, unix.BPF_RB_NO_WAKEUP)
	ring, err := newRingReader(m)
	testbed.RequireNoError(t, err)
	defer ring.Close()
	for i := range recordCount {
		submitRecord(make([]byte, 1+i))
	}
	for range 3 {
		got := 0
		testbed.RequireNoError(t, ring.drainRecords(func(record []byte) {
			if got++; got > recordCount {
				t.Fatalf("drainRecords read more than %d records", recordCount)
			}
			submitRecord(record)
		}))
		if got != recordCount {
			t.Fatalf("drainRecords read %d records, expected %d", got, recordCount)
		}
	}
}

func TestDoubleMappedBytesMatchesResidentSize(t *testing.T) {
	testbed.RequireRoot(t)
	probes, err := Load(false)
	testbed.RequireNoError(t, err)
	defer probes.Close()
	self, err := procfs.Self()
	testbed.RequireNoError(t, err)
	initialStatus, err := self.NewStatus()
	testbed.RequireNoError(t, err)
	for _, m := range []*ebpf.Map{probes.objects.Events, probes.objects.Snapshots, probes.objects.Lifecycle} {
		ring, err := newRingReader(m)
		testbed.RequireNoError(t, err)
		defer ring.Close()
	}
	finalStatus, err := self.NewStatus()
	testbed.RequireNoError(t, err)

	got := int64(finalStatus.RssFile+finalStatus.RssShmem) - int64(initialStatus.RssFile+initialStatus.RssShmem)
	if expected := 2 * probes.DoubleMappedBytes(); got < expected*9/10 || got > expected*11/10 {
		t.Errorf("mapping the ring buffers added %d resident bytes, expected about %d", got, expected)
	}
}
