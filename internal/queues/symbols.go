package queues

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/objfile/symbols"
	"github.com/roctap/roctap/internal/textfmt"
)

const (
	maxImageReadSize = 16 << 20 // for each code object
	// imageChunkSize bounds the time for which one read holds a lock of the process or of the driver.
	imageChunkSize = 16 << 10

	// runtimeBlitSymbol names HSA's own copy and fill kernels, which are in no code object.
	runtimeBlitSymbol = "[HSA blit kernel]"
)

var errUnreadable = errors.New("the memory is not readable")

// imageReader is an [io.ReaderAt] over an image in a process, which reads at most [maxImageReadSize] bytes in total.
type imageReader struct {
	read          readFunc
	baseAddress   uint64
	remainingSize int
}

func newImageReader(read readFunc, baseAddress uint64) *imageReader {
	return &imageReader{read, baseAddress, maxImageReadSize}
}

func (r *imageReader) ReadAt(buffer []byte, offset int64) (readSize int, _ error) {
	if r.remainingSize -= len(buffer); r.remainingSize < 0 {
		return 0, fmt.Errorf("the tables exceed the limit of %d bytes", maxImageReadSize)
	}
	for chunk := range slices.Chunk(buffer, imageChunkSize) {
		if !r.read(r.baseAddress+uint64(offset)+uint64(readSize), chunk) {
			return readSize, errUnreadable
		}
		readSize += len(chunk)
	}
	return readSize, nil
}

// findEmbeddedImage returns the address at which a loaded program or library has the bytes of source, or zero. Any other
// source, a buffer or a module's file, may have been overwritten since the load.
func findEmbeddedImage(mappings mappingList, source imageSource) uint64 {
	isSourceFile := func(mapping *procfs.ProcMap) bool { return source.path != "" && mapping.Pathname == source.path }
	if !slices.ContainsFunc(mappings, func(mapping *procfs.ProcMap) bool { return isSourceFile(mapping) && mapping.Perms.Execute }) {
		return 0
	}
	for _, mapping := range mappings {
		offset := source.offset - uint64(mapping.Offset)
		if size := uint64(mapping.EndAddr - mapping.StartAddr); isSourceFile(mapping) && offset < size && source.size <= size-offset {
			return uint64(mapping.StartAddr) + offset
		}
	}
	return 0
}

// readKernelSymbols returns the symbols of the kernels of object, by the address of their descriptors. It reads the loaded
// image, which is in VRAM, only if the source cannot be trusted.
func readKernelSymbols(read readFunc, mappings mappingList, object *codeObject) (map[uint64]string, error) {
	address := findEmbeddedImage(mappings, object.source)
	isLoaded := address == 0
	if isLoaded {
		address = object.loadBias
	}
	file, err := elffile.NewCodeObject(newImageReader(read, address), isLoaded)
	if err != nil {
		return nil, err
	}
	exports, err := file.ListExports()
	if err != nil {
		return nil, err
	}
	symbolsByAddress := map[uint64]string{}
	for name, symbol := range exports {
		if kernelSymbol, isDescriptor := strings.CutSuffix(name, ".kd"); isDescriptor && kernelSymbol != "" {
			symbolsByAddress[object.loadBias+symbol.Address] = kernelSymbol
		}
	}
	return symbolsByAddress, nil
}

// isRuntimeBlit reports whether kernelObject, which is in no code object, is one of HSA's blit kernels. Each is at the start
// of a page, behind an amd_kernel_code_t that has no version and whose code follows it.
func isRuntimeBlit(read readFunc, kernelObject uint64) bool {
	const kernelCodeSize = 256
	return kernelObject%pageSize == 0 && slices.Equal(read.readWords(kernelObject, 3), []uint64{0, 0, kernelCodeSize})
}

// newKernel returns the kernel with symbol in the code object with uri.
func newKernel(symbol, uri string) *event.Kernel {
	kernel := &event.Kernel{
		Name: symbols.FormatSignature(symbol), Symbol: textfmt.EscapeNonPrintable(symbol), CodeObject: textfmt.EscapeNonPrintable(uri),
		State: event.GPUCopy,
	}
	if symbol != runtimeBlitSymbol {
		kernel.State = event.ClassifyKernel(kernel.Name)
	}
	return kernel
}
