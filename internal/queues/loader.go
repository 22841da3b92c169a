package queues

import (
	"bytes"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

const (
	maxCodeObjectCount = 1 << 16 // for each process
	maxURILength       = 4096
)

// findLoaderState returns the address of _amdgpu_r_debug, through which HSA lists its code objects for debuggers, or zero.
func findLoaderState(read readFunc, mappings mappingList) uint64 {
	for _, mapping := range mappings {
		if mapping.Offset != 0 || !strings.Contains(path.Base(mapping.Pathname), "hsa-runtime64") {
			continue
		}
		baseAddress := uint64(mapping.StartAddr)
		if library, err := elffile.NewLoaded(newImageReader(read, baseAddress), baseAddress); err == nil {
			if symbol, isFound := library.LookupExport("_amdgpu_r_debug"); isFound {
				return baseAddress + symbol.Address
			}
		}
	}
	return 0
}

// The words of a list node, a link_map, and of the loader's private object that ends with it.
const (
	executableWord  = 2 // points to the object whose serial number identifies one load
	imageSizeWord   = 5
	loadBiasWord    = 9 // the start of the link_map
	uriWord         = 10
	nextNodeWord    = 12
	previousWord    = 13
	nodeWordCount   = 14
	serialOffset    = 240
	maxSerialNumber = 1 << 31
)

// nodeIdentity distinguishes a load of a code object from a later one that reuses all of its addresses.
type nodeIdentity struct {
	address uint64
	words   [uriWord + 1]uint64 // those before loadBiasWord are zero unless hasKnownLayout is set
	serial  uint64              // the loader numbers its executables consecutively

	hasKnownLayout bool
}

// listNode is a node of the loader's list.
type listNode struct {
	nodeIdentity
	nextAddress, previousAddress uint64
}

// nodeBuffer is the scratch space of [nodeBuffer.readNode], which the sampler calls at every tick.
type nodeBuffer [8 * nodeWordCount]byte

// readNode returns the node at address. It reads the loader's private fields only if hasKnownLayout is set.
func (b *nodeBuffer) readNode(read readFunc, address uint64, hasKnownLayout bool) (node listNode, isRead bool) {
	firstWord := loadBiasWord
	if hasKnownLayout {
		firstWord = 0
	}
	if !read(address-8*uint64(loadBiasWord-firstWord), b[8*firstWord:]) {
		return listNode{}, false
	}
	node.address, node.hasKnownLayout = address, hasKnownLayout
	for i := firstWord; i < len(node.words); i++ {
		node.words[i] = byteOrder.Uint64(b[8*i:])
	}
	node.nextAddress, node.previousAddress = byteOrder.Uint64(b[8*nextNodeWord:]), byteOrder.Uint64(b[8*previousWord:])
	if hasKnownLayout {
		isRead = read(node.words[executableWord]+serialOffset, b[:8])
		node.serial = byteOrder.Uint64(b[:])
		return node, isRead
	}
	return node, true
}

// rereadNode returns the node at the address of identity, and whether it still has that identity.
func (b *nodeBuffer) rereadNode(read readFunc, identity *nodeIdentity) (node listNode, isSame bool) {
	node, isRead := b.readNode(read, identity.address, identity.hasKnownLayout)
	return node, isRead && node.nodeIdentity == *identity
}

// readFirstNodeAddress returns the head of the list at loaderState. isConsistent is false while the loader changes the list.
func readFirstNodeAddress(read readFunc, loaderState uint64) (address uint64, isConsistent bool) {
	const firstNodeWord, stateWord = 1, 3
	words := read.readWords(loaderState, stateWord+1)
	if words == nil {
		return 0, false
	}
	return words[firstNodeWord], uint32(words[stateWord]) == 0
}

// listCodeObjects returns the code objects that the list at loaderState has, in order of loading. It reuses the elements of
// previous that are still loaded. isComplete is false if the list is corrupt, too long or being changed.
func listCodeObjects(read readFunc, loaderState uint64, previous []*codeObject) (objects []*codeObject, isComplete bool) {
	previousByAddress := make(map[uint64]*codeObject, len(previous))
	for _, object := range previous {
		previousByAddress[object.identity.address] = object
	}
	var buffer nodeBuffer
	address, isConsistent := readFirstNodeAddress(read, loaderState)
	for previousAddress := uint64(0); address != 0 && isConsistent; {
		object, node, isSame := previousByAddress[address], listNode{}, false
		if object != nil {
			node, isSame = buffer.rereadNode(read, &object.identity)
		}
		if !isSame {
			object, node = buffer.readCodeObject(read, address)
		}
		if object == nil || node.previousAddress != previousAddress || len(objects) == maxCodeObjectCount {
			return nil, false
		}
		objects, previousAddress, address = append(objects, object), address, node.nextAddress
	}
	if isConsistent {
		_, isConsistent = readFirstNodeAddress(read, loaderState)
	}
	return objects, isConsistent
}

// readCodeObject returns the code object whose node is at address, or nil.
func (b *nodeBuffer) readCodeObject(read readFunc, address uint64) (*codeObject, listNode) {
	node, isRead := b.readNode(read, address, false)
	if !isRead {
		return nil, node
	}
	uri := readString(read, node.words[uriWord])
	source := parseURI(uri)
	// The size, which both have, validates the private layout.
	if privateNode, isRead := b.readNode(read, address, true); isRead && privateNode.words[uriWord] == node.words[uriWord] &&
		privateNode.words[imageSizeWord] == source.size && privateNode.serial < maxSerialNumber {
		node = privateNode
	}
	return newCodeObject(node.nodeIdentity, uri, source), node
}

// readString returns the string at address, or "" if it is unreadable or longer than [maxURILength].
func readString(read readFunc, address uint64) string {
	const chunkSize = 256 // an aligned chunk does not cross a page boundary
	var content []byte
	for len(content) < maxURILength {
		chunk := make([]byte, chunkSize-address%chunkSize)
		if !read(address, chunk) {
			break
		}
		prefix, _, isTerminated := bytes.Cut(chunk, []byte{0})
		if content, address = append(content, prefix...), address+uint64(len(chunk)); isTerminated {
			return string(content)
		}
	}
	return ""
}

// imageSource is the bytes from which a code object was loaded.
type imageSource struct {
	path         string // empty if they were in memory
	offset, size uint64 // size is zero if it is unknown
}

// parseURI parses uri, which is file://PATH or memory://PID, optionally followed by #offset=N&size=N.
func parseURI(uri string) (source imageSource) {
	location, fragment, _ := strings.Cut(uri, "#")
	parameters, _ := url.ParseQuery(fragment)
	offset, offsetErr := strconv.ParseUint(parameters.Get("offset"), 0, 63)
	size, sizeErr := strconv.ParseUint(parameters.Get("size"), 0, 63)
	if offsetErr != nil || sizeErr != nil {
		return imageSource{}
	}
	source = imageSource{offset: offset, size: size}
	if escapedPath, isFile := strings.CutPrefix(location, "file://"); isFile {
		source.path, _ = url.PathUnescape(escapedPath)
	}
	return source
}
