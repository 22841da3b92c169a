package rocpd

import (
	"cmp"
	"strings"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// streamHandleBase is added to a stream's row id to form a handle, for a file that lacks the calls' arguments. Lower handles
// have meanings in HIP.
const streamHandleBase = 0x1000

func isHSAFunction(function string) bool { return strings.HasPrefix(function, "hsa_") }

// readCopy adds row to the outermost copy call that was open when it was submitted. If there is none, it emits the row as a
// copy that has no end, and so no blocked time.
func (r *foreignReplay) readCopy(thread *foreignThread, row *foreignRow) {
	if caller := findOutermostCall(thread.findOpenCalls(row.sortTime), event.RoleCopy); caller != nil {
		caller.copyRows = append(caller.copyRows, *row)
		return
	}
	r.emitTransfer(event.Call{
		Thread: thread.id, Function: copyCategory, Role: event.RoleCopy, Outcome: event.Succeeded,
		Start: row.sortTime, Ranges: thread.findRanges(row.sortTime),
	}, row)
}

// emitCopyCall emits call with its copies. The runtime splits a large copy into transfers that are not contiguous in time, so
// a call with several rows becomes a batch of them.
func (r *foreignReplay) emitCopyCall(call *foreignCall) {
	call.applyCopyArguments()
	if len(call.copyRows) == 1 {
		r.applyCopyRow(&call.Call, &call.copyRows[0])
	}
	if len(call.copyRows) <= 1 {
		r.batch.Calls = append(r.batch.Calls, call.Call)
		return
	}
	element := call.Call
	if call.Parent == 0 {
		call.BatchSize, element.BatchSize = uint32(len(call.copyRows)), uint32(len(call.copyRows))
	} else {
		element.Function = copyCategory // only an outermost call can be a batch
	}
	element.Parent = call.ID
	call.IsCopy, call.Bytes, call.Src, call.Dst = false, event.Known[uint64](0), event.End{}, event.End{}
	for i := range call.copyRows {
		r.emitTransfer(element, &call.copyRows[i])
		call.Bytes.Value += call.copyRows[i].size
	}
	r.batch.Calls = append(r.batch.Calls, call.Call)
}

// emitTransfer emits row as a copy with a new id, and otherwise with the fields of template.
func (r *foreignReplay) emitTransfer(template event.Call, row *foreignRow) {
	r.lastCall++
	template.ID = r.lastCall
	r.applyCopyRow(&template, row)
	r.batch.Calls = append(r.batch.Calls, template)
}

func (r *foreignReplay) applyCopyRow(call *event.Call, row *foreignRow) {
	call.IsCopy, call.Bytes, call.Src, call.Dst = true, event.Known(row.size), r.decodeEndpoint(row.src), r.decodeEndpoint(row.dst)
	if 0 < row.start && row.start < row.end {
		call.Transfer = event.Transfer{Start: row.start, End: row.end, Timing: event.Measured}
	}
	switch streamRow := row.relatedRow; {
	case call.Stream.Known || streamRow < 0:
	case streamRow == 0:
		call.Stream = event.Known[uint64](0)
	default:
		call.Stream = event.Known(streamHandleBase + uint64(streamRow))
	}
}

func (r *foreignReplay) decodeEndpoint(location foreignLocation) event.End {
	endpoint := event.End{Address: location.address}
	switch agent := r.agents[location.agentRow]; agent.Type {
	case agents.CPU:
		endpoint.Memory, endpoint.MemoryEvidence = event.Host, event.ByAgent
	case agents.GPU:
		endpoint.Memory, endpoint.MemoryEvidence = event.Device, event.ByAgent
		endpoint.GPU, endpoint.GPUEvidence = event.Known(agent.ID), event.ByAgent
	}
	return endpoint
}

// applyCopyArguments makes c a copy if its arguments have the size. A small copy has no row, because a blit kernel or the CPU
// performs it.
func (c *foreignCall) applyCopyArguments() {
	c.Bytes = c.parseArgument("sizeBytes", "size", "ByteCount")
	if width, height := c.parseArgument("width"), c.parseArgument("height"); width.Known && height.Known {
		c.Bytes = event.Known(width.Value * height.Value)
	}
	c.IsCopy = c.Bytes.Known
	c.Src.Address, c.Dst.Address = c.parseArgument("src").Value, c.parseArgument("dst").Value

	// The kind is spelled "HostToDevice" or "hipMemcpyHostToDevice". A function such as hipMemcpyHtoD has none.
	declaration := strings.NewReplacer("Host", "H", "Device", "D", "To", "to", "Peer", "DtoD").Replace(cmp.Or(c.arguments["kind"], c.Function))
	for _, src := range []event.Memory{event.Host, event.Device} {
		for _, dst := range []event.Memory{event.Host, event.Device} {
			if direction := event.DirectionOf(src, dst); strings.Contains(declaration, string(direction)) {
				c.Declared, c.Src.Memory, c.Dst.Memory = direction, src, dst
				c.Src.MemoryEvidence, c.Dst.MemoryEvidence = event.ByClaim, event.ByClaim
			}
		}
	}
	if c.IsCopy && !c.Stream.Known && !isHSAFunction(c.Function) && !strings.HasSuffix(c.Function, "_spt") {
		c.Stream = event.Known[uint64](0) // a HIP function without a stream argument uses the default stream
	}
}
