package perfetto

import "google.golang.org/protobuf/encoding/protowire"

type field = protowire.Number

// Field numbers of the messages under protos/perfetto/trace in Perfetto's source.
const (
	tracePacket field = 1

	packetClockSnapshot field = 6
	packetTime          field = 8
	packetSequence      field = 10
	packetEvent         field = 11
	packetInterned      field = 12
	packetFlags         field = 13
	packetTrack         field = 60

	snapshotClock field = 1
	clockID       field = 1
	clockReading  field = 2

	trackID      field = 1
	trackName    field = 2
	trackProcess field = 3
	trackThread  field = 4
	trackParent  field = 5
	trackCounter field = 8

	processPID  field = 1
	processName field = 6
	threadPID   field = 1
	threadTID   field = 2
	threadName  field = 5

	eventAnnotation      field = 4
	eventType            field = 9
	eventNameID          field = 10
	eventTrack           field = 11
	eventValue           field = 44
	eventFlow            field = 47
	eventTerminatingFlow field = 48

	annotationNameID  field = 1
	annotationInt     field = 4
	annotationPointer field = 7
	annotationTextID  field = 17

	internedEventNames      field = 2
	internedAnnotationNames field = 3
	internedAnnotationTexts field = 29
	entryID                 field = 1
	entryText               field = 2
)

// The values of eventType, packetFlags and clockID.
const (
	sliceBegin   = 1
	sliceEnd     = 2
	instant      = 3
	counterValue = 4

	stateCleared = 1
	stateNeeded  = 2

	realClock = 1
	bootClock = 6
)

// A message is a sequence of encoded fields. Each method appends one field and returns the result, like the built-in append.
type message []byte

func (m message) appendVarint(f field, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, f, protowire.VarintType), value)
}

func (m message) appendFixed64(f field, value uint64) message {
	return protowire.AppendFixed64(protowire.AppendTag(m, f, protowire.Fixed64Type), value)
}

func (m message) appendHeader(f field, length int) message {
	return protowire.AppendVarint(protowire.AppendTag(m, f, protowire.BytesType), uint64(length))
}

func (m message) appendString(f field, value string) message {
	return append(m.appendHeader(f, len(value)), value...)
}

func (m message) appendMessage(f field, value message) message {
	return append(m.appendHeader(f, len(value)), value...)
}
