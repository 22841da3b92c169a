package rocpd

import (
	"fmt"
	"strconv"

	"github.com/ncruces/go-sqlite3"

	"github.com/roctap/roctap/event"
)

// collectiveArguments is the appenders of the rocpd_arg rows of RCCL calls, which are only for other readers.
type collectiveArguments struct {
	bytes, dataType, communicator, rank, rankCount, peer, sequence *appender
}

func (w *Writer) newCollectiveArguments() collectiveArguments {
	position := -1
	addArgument := func(typeName, name string) *appender {
		position++
		return w.addAppender("rocpd_arg{uuid} (event_id, position, type, name, value)",
			fmt.Sprintf("(?, %d, '%s', '%s', ?)", position, typeName, name), sqlite3.TEXT)
	}
	return collectiveArguments{
		bytes: addArgument("size_t", "bytes"), dataType: addArgument("ncclDataType_t", "datatype"),
		communicator: addArgument("uint64_t", "comm_id"), rank: addArgument("int", "rank"), rankCount: addArgument("int", "nranks"),
		peer: addArgument("int", "peer"), sequence: addArgument("uint64_t", "sequence"),
	}
}

// addCollective stores the sequence number of call in details, and adds a row for each known argument to the event eventID.
func (w *Writer) addCollective(eventID int64, call *event.Call, details *regionDetails) {
	collective, arguments := call.Collective, &w.collectiveArguments
	details[sequenceIndex] = collective.Sequence

	w.addIntegerArgument(arguments.bytes, eventID, call.Bytes)
	if collective.DataType != "" {
		arguments.dataType.addRow(eventID, arguments.dataType.storeText([]byte(collective.DataType)))
	}
	w.addIntegerArgument(arguments.communicator, eventID, collective.Communicator)
	w.addIntegerArgument(arguments.rank, eventID, collective.Rank)
	w.addIntegerArgument(arguments.rankCount, eventID, collective.RankCount)
	w.addIntegerArgument(arguments.peer, eventID, collective.Peer)
	w.addIntegerArgument(arguments.sequence, eventID, collective.Sequence)
}

func (w *Writer) addIntegerArgument[T int | uint64](table *appender, eventID int64, argument event.Maybe[T]) {
	switch {
	case !argument.Known:
		return
	case argument.Value < 0:
		w.scratch = strconv.AppendInt(w.scratch[:0], int64(argument.Value), 10)
	default:
		w.scratch = strconv.AppendUint(w.scratch[:0], uint64(argument.Value), 10)
	}
	table.addRow(eventID, table.storeText(w.scratch))
}

func newCollectiveAttributes(collective *event.Collective) collectiveAttributes {
	return collectiveAttributes{
		DataType: collective.DataType, Communicator: maybe[uint64](collective.Communicator), IsPointToPoint: collective.IsPointToPoint,
		Rank: maybe[int](collective.Rank), RankCount: maybe[int](collective.RankCount), Peer: maybe[int](collective.Peer),
	}
}

func (c *collectiveAttributes) toCollective(details *regionDetails) *event.Collective {
	return &event.Collective{
		DataType: c.DataType, Communicator: event.Maybe[uint64](c.Communicator), IsPointToPoint: c.IsPointToPoint,
		Rank: event.Maybe[int](c.Rank), RankCount: event.Maybe[int](c.RankCount), Peer: event.Maybe[int](c.Peer),
		Sequence: details[sequenceIndex],
	}
}
