package rocm

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// newRCCLTable returns the rows of RCCL's functions. See [newFunctionTable].
//
// ncclGroupStart and ncclGroupEnd are not traced: they enqueue nothing of their own, and their exits are slow.
func newRCCLTable() []Function {
	return []Function{
		newCollective("ncclAllReduce", skip, skip, elementCount, dataType, skip, communicator, stream),
		newCollective("ncclAllReduceWithBias", skip, skip, elementCount, dataType, skip, communicator, stream),
		newCollective("ncclReduceScatter", skip, skip, elementCount, dataType, skip, communicator, stream),
		newCollective("ncclReduce", skip, skip, elementCount, dataType, skip, peer, communicator, stream),
		newCollective("ncclAllGather", skip, skip, elementCount, dataType, communicator, stream),
		newCollective("ncclBroadcast", skip, skip, elementCount, dataType, peer, communicator, stream),
		newCollective("ncclBcast", skip, elementCount, dataType, peer, communicator, stream),
		newCollective("ncclGather", skip, skip, elementCount, dataType, peer, communicator, stream),
		newCollective("ncclScatter", skip, skip, elementCount, dataType, peer, communicator, stream),
		newCollective("ncclAllToAll", skip, skip, elementCount, dataType, communicator, stream),
		newCollective("ncclAllToAllv", skip, elementCountPerRank, skip, skip, skip, skip, dataType, communicator, stream),
		// RCCL 2.28 adopts NCCL's spelling.
		newCollective("ncclAlltoAll", skip, skip, elementCount, dataType, communicator, stream),
		newCollective("ncclAlltoAllv", skip, elementCountPerRank, skip, skip, skip, skip, dataType, communicator, stream),
		newPointToPoint("ncclSend", SendsToPeer),
		newPointToPoint("ncclRecv", ReceivesFromPeer),
		// It is reported as evidence that the rank will enter no further collective.
		{Name: "ncclCommDestroy", Role: event.RoleCollective, Series: EndsSeries, parameters: []parameter{communicator}},

		// These are last, so that no communicator's creation is traced before the probes of its calls are attached.
		newStateCall("ncclCommInitRank", CreatesCommunicators, outputCommunicators),
		newStateCall("ncclCommInitRankConfig", CreatesCommunicators, outputCommunicators),
		newStateCall("ncclCommInitRankScalable", CreatesCommunicators, outputCommunicators),
		newStateCall("ncclCommInitAll", CreatesCommunicators, outputCommunicators, communicatorCount),
		newStateCall("ncclCommSplit", CreatesCommunicators, skip, skip, skip, outputCommunicators),
		newStateCall("ncclCommShrink", CreatesCommunicators, skip, skip, skip, outputCommunicators),
	}
}

// Series identifies the calls on a communicator among which a call of an RCCL function is numbered.
type Series uint8

// The series.
const (
	Collectives Series = iota
	SendsToPeer
	ReceivesFromPeer
	EndsSeries // the function destroys the communicator
)

func newCollective(name string, parameters ...parameter) Function {
	return Function{Name: name, Role: event.RoleCollective, parameters: parameters}
}

func newPointToPoint(name string, series Series) Function {
	function := newCollective(name, skip, elementCount, dataType, peer, communicator, stream)
	function.Series = series
	return function
}

func elementCount(p *prototype) { p.site.Collective.ElementCount = p.takeArgument() }
func dataType(p *prototype)     { p.site.Collective.DataType = narrowOperand(p.takeArgument()) }
func peer(p *prototype)         { p.site.Collective.Peer = narrowOperand(p.takeArgument()) }

func communicator(p *prototype) {
	p.site.PayloadKind, p.site.Collective.Communicator = probe.PayloadCollective, p.takeArgument()
}

// elementCountPerRank points to an array with the number of elements to send to each rank.
func elementCountPerRank(p *prototype) {
	elementCount(p)
	p.site.Collective.HasCountPerRank = true
}

// outputCommunicators points to where the function stores the communicators that it creates: one, unless a
// communicatorCount follows.
func outputCommunicators(p *prototype) {
	p.site.Flags |= probe.SiteOutputHandle
	p.site.PayloadKind, p.site.Output, p.site.Collective.ElementCount = probe.PayloadCollective, p.takeArgument(), newConstant(1)
}

func communicatorCount(p *prototype) {
	p.site.Collective.ElementCount = narrowOperand(p.takeArgument())
}

// LookupDataType returns the name of the ncclDataType_t value, and the size of its elements in bytes. The name is empty if
// value is not known.
func LookupDataType(value uint64) (name string, elementSize uint64) {
	dataTypes := [...]struct {
		name string
		size uint64
	}{
		{"int8", 1}, {"uint8", 1}, {"int32", 4}, {"uint32", 4}, {"int64", 8}, {"uint64", 8},
		{"float16", 2}, {"float32", 4}, {"float64", 8}, {"bfloat16", 2}, {"float8e4m3", 1}, {"float8e5m2", 1},
	}
	if value >= uint64(len(dataTypes)) {
		return "", 0
	}
	return dataTypes[value].name, dataTypes[value].size
}

// deriveCommunicatorLayout returns the offsets of the fields of struct ncclComm for which the library's code gives evidence.
// From ROCm 6.0, the structure has these consecutive fields:
//
//	uint64_t commHash; int rank; int nRanks;
func (l *Library) deriveCommunicatorLayout() (layout probe.CommunicatorLayout) {
	const rankSize, hashSize = 4, 8
	rankOffsets, rankCountOffsets := l.sites.FindGetterOffsets("ncclCommUserRank"), l.sites.FindGetterOffsets("ncclCommCount")
	if len(rankOffsets) != 1 || len(rankCountOffsets) != 1 || rankCountOffsets[0] != rankOffsets[0]+rankSize {
		return layout
	}
	layout.RankOffset, layout.RankCountOffset = rankOffsets[0], rankCountOffsets[0]
	// The hash has no getter. The function that logs this message sets it; in older releases, it sets no field at that offset.
	if hashOffset := layout.RankOffset - hashSize; l.sites.HasFieldStore("commId 0x%llx - Init START", hashOffset) {
		layout.HashOffset = hashOffset
	}
	return layout
}
