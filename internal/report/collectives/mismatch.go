package collectives

import (
	"fmt"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
)

// MismatchKind classifies a [Mismatch].
type MismatchKind string

// The kinds of mismatch.
const (
	NotEntered MismatchKind = "not entered"
	Different  MismatchKind = "different"
)

// Mismatch is an operation on which the ranks of a communicator disagree.
type Mismatch struct {
	Kind           MismatchKind `json:"kind"`
	IsPointToPoint bool         `json:"point_to_point,omitempty"`
	// Sequence is the zero-based index among the communicator's collectives, or among the messages from one rank to another.
	Sequence uint64 `json:"sequence"`
	// NamedRanks have not entered the operation, or have entered another one than the majority. It is empty if there is
	// no majority.
	NamedRanks []Location `json:"named_ranks,omitempty"`
	// Groups holds the ranks that have entered the operation, grouped by what they entered, largest group first.
	Groups []Group `json:"groups"`
	// Delay is for how long after the first rank entered the operation the named ranks were observed not to enter it. It is
	// zero if they have destroyed the communicator or exited.
	Delay time.Duration `json:"delay_ns,omitempty"`
	// HasExited is set if every named rank exited without destroying the communicator. That is no evidence of a fault in
	// those ranks, since the job may have been killed.
	HasExited bool `json:"exited,omitempty"`

	isBlocked map[Location]bool // for each named rank, whether its GPU is stalled in a collective
}

// Group is a set of ranks that entered the same operation.
type Group struct {
	Operation
	Ranks []Location `json:"ranks"`
}

// Operation is the arguments of a call that must agree between ranks.
type Operation struct {
	Function string `json:"function,omitempty"` // empty if the call is no longer retained
	Bytes    int64  `json:"bytes"`              // -1 if unknown
	Root     int    `json:"root"`               // -1 if the function has none
}

func newOperation(call *event.Call) Operation {
	operation := Operation{Function: call.Function, Bytes: -1, Root: -1}
	if call.Bytes.Known {
		operation.Bytes = int64(call.Bytes.Value)
	}
	if root := call.Collective.Peer; root.Known && !call.Collective.IsPointToPoint {
		operation.Root = root.Value
	}
	return operation
}

// getComparisonKey returns a value that is equal for operations that RCCL matches with each other.
func (o Operation) getComparisonKey() Operation {
	switch o.Function {
	case "ncclBcast":
		o.Function = "ncclBroadcast"
	case "ncclAllReduceWithBias":
		o.Function = "ncclAllReduce"
	case "ncclRecv":
		o.Function = sendFunction
	case "ncclAllToAll", "ncclAllToAllv", "ncclAlltoAll", "ncclAlltoAllv": // with the v variants, sizes differ between ranks
		o.Function, o.Bytes = "ncclAllToAll", -1
	}
	return o
}

// differsFrom reports whether RCCL cannot match o with otherOperation. An unknown size matches any size.
func (o Operation) differsFrom(otherOperation Operation) bool {
	key, otherKey := o.getComparisonKey(), otherOperation.getComparisonKey()
	if key.Bytes < 0 || otherKey.Bytes < 0 {
		key.Bytes = otherKey.Bytes
	}
	return key != otherKey
}

// String describes the operation, such as "ncclBroadcast of 4096 bytes with root 0".
func (o Operation) String() string {
	description := o.Function
	if o.Function == "" {
		return "it"
	}
	if o.Bytes >= 0 {
		description += fmt.Sprintf(" of %d bytes", o.Bytes)
	}
	if o.Root >= 0 {
		description += fmt.Sprintf(" with root %d", o.Root)
	}
	return description
}

// String describes the mismatch in one sentence. Function and host names come from the stream, and are not escaped.
func (m Mismatch) String() string {
	subject := fmt.Sprintf("collective %d", m.Sequence)
	if m.IsPointToPoint {
		subject = fmt.Sprintf("message %d", m.Sequence)
	}
	var clauses []string
	for _, group := range m.Groups {
		clauses = append(clauses, fmt.Sprintf("%s entered %s", formatRanks(group.Ranks), group.Operation))
	}
	details := strings.Join(clauses, ", and ")
	if m.Delay > 0 {
		details += fmt.Sprintf(" %v earlier", m.Delay.Round(100*time.Millisecond))
	}
	switch {
	case m.HasExited:
		return fmt.Sprintf("%s exited before %s, as can also happen when a healthy job is killed: %s", formatRanks(m.NamedRanks), subject, details)
	case m.Kind == NotEntered:
		return fmt.Sprintf("%s did not enter %s: %s", formatRanks(m.NamedRanks), subject, details)
	case len(m.NamedRanks) > 0:
		return fmt.Sprintf("%s entered a different %s: %s", formatRanks(m.NamedRanks), subject, details)
	}
	return fmt.Sprintf("the ranks disagree on %s: %s", subject, details)
}

// formatRanks lists the numbers of ranks, and the process of a single rank.
func formatRanks(ranks []Location) string {
	const maxListedCount = 8
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d (pid %d%s)", ranks[0].Rank, ranks[0].PID, strings.TrimSuffix(" on "+ranks[0].Host, " on "))
	}
	var rankNumbers []string
	for _, location := range ranks[:min(len(ranks), maxListedCount)] {
		rankNumbers = append(rankNumbers, fmt.Sprint(location.Rank))
	}
	description := "ranks " + strings.Join(rankNumbers, ", ")
	if len(ranks) > maxListedCount {
		description += fmt.Sprintf(" and %d more", len(ranks)-maxListedCount)
	}
	return description
}
