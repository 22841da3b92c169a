package queues

import (
	"debug/elf"
	"fmt"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

func TestListCodeObjectsRejectsCycle(t *testing.T) {
	memory := &fakeMemory{}
	loader := newFakeLoader(memory)
	loader.loadKernels("first")
	loader.loadKernels("second")
	memory.writeWords(loader.nodeAddresses[1]+8*(nextNodeWord-loadBiasWord), loader.nodeAddresses[0])
	if objects, isComplete := listCodeObjects(memory.read, loader.stateAddress, nil); isComplete {
		t.Errorf("listCodeObjects returned %d code objects, expected a failure", len(objects))
	}
}

func TestSymbolsComeFromSourceOnlyIfItIsLoadedProgram(t *testing.T) {
	for isExecutable, expected := range map[bool]string{true: "embedded", false: "loaded"} {
		memory := &fakeMemory{}
		fileAddress, loadBias := memory.addMapping("/a b", 2*pageSize), memory.addMapping("", pageSize)
		memory.mappings[0].Perms.Execute = isExecutable
		copy(memory.getBytes(fileAddress+pageSize), buildImage(elf.EM_AMDGPU, "embedded.kd"))
		copy(memory.getBytes(loadBias), buildImage(elf.EM_AMDGPU, "loaded.kd"))
		object := &codeObject{loadBias: loadBias, source: parseURI("file:///a%20b#offset=4096&size=0x1000")}
		symbols, err := readKernelSymbols(memory.read, memory.mappings, object)
		if actual := symbols[loadBias+getDescriptorOffset(0)]; actual != expected {
			t.Errorf("readKernelSymbols returned %q and error %v, expected %q", actual, err, expected)
		}
	}
}

func TestImageReadIsBounded(t *testing.T) {
	memory := &fakeMemory{}
	loadBias, readSize := memory.addMapping("", pageSize), 0
	copy(memory.getBytes(loadBias), buildImage(elf.EM_AMDGPU, "gemm.kd"))
	const segmentSizeOffset, namesSizeOffset = 64 + 32, 256 + 3*16 + 8
	memory.writeWords(loadBias+segmentSizeOffset, 1<<40)
	memory.writeWords(loadBias+namesSizeOffset, elffile.MaxReadSize)
	_, err := readKernelSymbols(func(address uint64, buffer []byte) bool {
		readSize += len(buffer)
		return memory.read(address, buffer)
	}, nil, &codeObject{loadBias: loadBias})
	if !strings.Contains(fmt.Sprint(err), "limit") || readSize > pageSize {
		t.Errorf("readKernelSymbols read %d bytes and returned error %v, expected less than a page and an error about the limit", readSize, err)
	}
}

func FuzzReadKernelSymbols(f *testing.F) {
	f.Add(buildImage(elf.EM_AMDGPU, "gemm.kd", "gemm", "_ZN5model4gemmIfLi128EEEvmmPVj.kd"), "file:///a#offset=0&size=4096")
	f.Fuzz(func(t *testing.T, image []byte, uri string) {
		memory := &fakeMemory{}
		object := &codeObject{loadBias: memory.addMapping("/a", len(image)+1), source: parseURI(uri)}
		memory.mappings[0].Perms.Execute = true
		copy(memory.contents[0], image)
		symbols, _ := readKernelSymbols(memory.read, memory.mappings, object)
		for _, symbol := range symbols {
			if kernel := newKernel(symbol, uri); kernel.Name == "" || strings.ContainsAny(kernel.Name+kernel.Symbol+kernel.CodeObject, "\n\x1b") {
				t.Errorf("newKernel(%q, %q) = %+v, expected a name and no control characters", symbol, uri, kernel)
			}
		}
	})
}
