package event

// Collective describes a [Call] whose role is [RoleCollective]: one of RCCL's collectives, sends or receives, or
// ncclCommDestroy, which has no bytes. The call only enqueues the operation. [Call.Bytes] is the count argument, or the sum of the
// send counts, times the size of DataType.
type Collective struct {
	DataType string // such as "float32"; empty if unknown
	// Communicator is equal in all ranks of one communicator, across processes and nodes.
	Communicator    Maybe[uint64]
	Rank, RankCount Maybe[int]
	// IsPointToPoint is set for a send or a receive.
	IsPointToPoint bool
	Peer           Maybe[int] // the other rank of a send or a receive, or the root of a collective that has one
	// Sequence is the zero-based index of this call among the rank's collectives on Communicator since its creation. Sends to
	// each peer and receives from each peer are numbered separately. It is unknown if earlier calls may have been missed,
	// and for a collective of no elements, which RCCL ignores. For ncclCommDestroy, it is the number of collectives.
	Sequence Maybe[uint64]
}
