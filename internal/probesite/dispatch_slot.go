package probesite

import "io"

// dispatchSlot describes the pointer through which an indirect jump or call goes.
type dispatchSlot struct {
	targets         []*function // the targets according to the file and to the process
	address         uint64      // the address of the slot; valid if isConfirmed
	isConfirmed     bool        // the slot has one target and is in the library's own segments
	isExternal      bool        // in the process, the slot points to none of the library's functions, for example to a wrapper
	isUninitialized bool        // the slot is in a dispatch table that the process has not initialized yet
}

// slotResolver returns the slot of i, an indirect jump or call in stub.
type slotResolver func(stub *function, i instruction) dispatchSlot

// skipSlotResolution is a [slotResolver] that resolves nothing, to avoid the cost of analyzing dispatch tables.
func skipSlotResolution(*function, instruction) dispatchSlot { return dispatchSlot{} }

// newSlotResolver returns a resolver that reads dispatch tables from the file and, unless it is nil, from image.
func (l *Library) newSlotResolver(image io.ReaderAt) slotResolver {
	process := l.openImage(image)
	return func(stub *function, i instruction) dispatchSlot { return l.resolveSlot(stub, i, process) }
}

// resolveSlot resolves the indirect jump or call i in stub from the file and from process, which may be nil.
func (l *Library) resolveSlot(stub *function, i instruction, process *processImage) (s dispatchSlot) {
	target := l.analyzeStub(stub)[i.address].target
	if !target.isStatic() || target.loadCount == 0 {
		return s
	}
	// A leaf function is a placeholder: HSA's image slots point to one until the extension is loaded.
	if address, slotAddress, ok := l.resolveInFile(target); ok {
		if f := l.findFunctionAt(address); f != nil && !f.isLeaf() {
			s.targets, s.address, s.isConfirmed = []*function{f}, slotAddress, l.isMapped(slotAddress)
		}
	}
	if address, slotAddress, ok := target.evaluateStatic(process.readPointer); ok {
		switch f := l.findFunctionAt(address); {
		case f == nil:
			s.isExternal = true // a wrapper still calls the target that was resolved from the file
		case f.isLeaf():
		case len(s.targets) == 0 || s.targets[0] == f:
			s.targets, s.address, s.isConfirmed = []*function{f}, slotAddress, l.isMapped(slotAddress)
		default:
			s.targets, s.isConfirmed = append(s.targets, f), false
		}
	}
	s.isUninitialized = len(s.targets) == 0 && !s.isExternal
	return s
}

// IsWrapped reports whether the process whose memory is image has replaced the dispatch table slot of export with a
// function outside the library. See [Library.FindBody] for image.
func (l *Library) IsWrapped(export string, image io.ReaderAt) bool {
	symbol, ok := l.file.LookupExport(export)
	if !ok {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	stub, resolveSlot := l.findFunctionAt(symbol.Address), l.newSlotResolver(image)
	if stub == nil {
		return false
	}
	for address := range l.analyzeStub(stub) {
		branch, _ := stub.decodeAt(address)
		if slot := resolveSlot(stub, branch); slot.isExternal && slot.isConfirmed && l.findTargetSymbol(branch) == "" {
			return true
		}
	}
	return false
}

// processImage is the memory of a process that has loaded and relocated the library. Its contents are untrusted.
type processImage struct {
	image io.ReaderAt
	bias  uint64
}

// openImage derives the load bias of image from pointers that the loader relocates. It returns nil if image is nil or
// is not relocated yet.
func (l *Library) openImage(image io.ReaderAt) *processImage {
	if image == nil {
		return nil
	}
	const pageSize = 4096
	unbiasedImage := &processImage{image: image}
	var process *processImage
	for _, name := range []string{".init_array", ".fini_array"} {
		section, ok := l.file.LookupSection(name)
		if !ok {
			continue
		}
		linkedPointer, inFile := l.readLinkedPointer(section.Address)
		loadedPointer, inImage := unbiasedImage.readPointer(section.Address)
		bias := loadedPointer - linkedPointer
		// A bias of zero is valid only for an executable, which is not linked at address zero.
		if !inFile || !inImage || bias%pageSize != 0 || bias == 0 && l.isMapped(0) || process != nil && process.bias != bias {
			return nil
		}
		process = &processImage{image, bias}
	}
	return process
}

// readPointer returns the pointer at address, or false if it is null or unreadable. Both address and the result exclude
// the load bias.
func (p *processImage) readPointer(address uint64) (uint64, bool) {
	if p == nil {
		return 0, false
	}
	var word [8]byte
	n, _ := p.image.ReadAt(word[:], int64(address))
	pointer := byteOrder.Uint64(word[:])
	return pointer - p.bias, n == len(word) && pointer != 0
}
