package bench

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/testbed"
)

// baseline attaches an empty program to roctap's probe sites as roctap does. It measures the kernel's trap cost alone.
var baseline = tracer{name: "baseline", attach: attachBaseline}

func attachBaseline(b *testing.B, g *generator, _ []callSpec) *session {
	spec := ebpf.ProgramSpec{Type: ebpf.Kprobe, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}, License: "MIT"}
	hasUprobeMulti := probe.HasUprobeMulti()
	if hasUprobeMulti {
		spec.AttachType = ebpf.AttachTraceUprobeMulti
	}
	program, err := ebpf.NewProgram(&spec)
	testbed.RequireNoError(b, err)
	defer program.Close()

	var links []link.Link
	addLink := func(l link.Link, err error) {
		testbed.RequireNoError(b, err)
		links = append(links, l)
	}
	for _, path := range []string{g.release.HIP, g.release.HSA} {
		executable, err := link.OpenExecutable(path)
		testbed.RequireNoError(b, err)
		offsets := g.findProbeOffsets(b, path)
		if hasUprobeMulti {
			addLink(executable.UprobeMulti(nil, program, &link.UprobeMultiOptions{Addresses: offsets, PID: uint32(g.pid)}))
			continue
		}
		for _, offset := range offsets {
			addLink(executable.Uprobe("", program, &link.UprobeOptions{Address: offset, PID: g.pid}))
		}
	}
	return &session{finish: func() []eventCount {
		var closeGroup errgroup.Group
		for _, l := range links {
			closeGroup.Go(l.Close)
		}
		testbed.RequireNoError(b, closeGroup.Wait())
		return nil
	}}
}

// findProbeOffsets returns the file offsets at which roctap probes the generator's library at path.
func (g *generator) findProbeOffsets(b *testing.B, path string) (offsets []uint64) {
	process, err := procfs.NewProc(g.pid)
	testbed.RequireNoError(b, err)
	mappings, err := process.ProcMaps()
	testbed.RequireNoError(b, err)
	mappingIndex := slices.IndexFunc(mappings, func(m *procfs.ProcMap) bool { return m.Pathname == path })
	if mappingIndex < 0 {
		b.Fatalf("the generator has not mapped %s", path)
	}
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", g.pid))
	testbed.RequireNoError(b, err)
	defer memory.Close()

	file := openELF(b, path)
	frames, err := ehframe.New(file)
	testbed.RequireNoError(b, err)
	library := rocm.NewLibrary(file, frames)
	library.Resolve(io.NewSectionReader(memory, int64(mappings[mappingIndex].StartAddr), math.MaxUint32))
	for _, uprobe := range library.Uprobes() {
		if uprobe.Group != probe.GroupEvents && uprobe.Group != probe.GroupSubmissionExits { // roctap detaches those at these call rates
			offsets = append(offsets, uprobe.Offset)
		}
	}
	return offsets
}
