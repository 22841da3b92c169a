package tracer

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/queues"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/transfer"
)

// gpuTimeline is the merger's source of kernels and GPU states.
type gpuTimeline struct {
	*queues.Timeline
	functions []rocm.Function // by the index in a record
}

func (m *merger) newGPUTimeline() gpuTimeline {
	defineProcess := func(id uint32) event.ProcessID {
		if p := m.getProcess(id); p != nil {
			return p.id
		}
		return 0
	}
	return gpuTimeline{queues.NewTimeline(m.queues, &m.batch, defineProcess), rocm.Functions()}
}

// addCall adds the time in which record may have used a copy engine, if no observation will report it, and the time for which it blocked.
func (t gpuTimeline) addCall(record *probe.Call) {
	if use, isFound := transfer.GetUnpolledUse(record, &t.functions[record.Function]); isFound {
		t.AddEngineUse(record.Header.Process, use)
	}
	if role := t.functions[record.Function].Role; role == event.RoleWait || role == event.RoleCopy {
		t.AddBlockingCall(record.Header.Process, event.Time(record.Start), event.Time(record.End))
	}
}

// bufferPendingUses reports the copies that are in flight, which would otherwise be known only once they complete.
func (r *reader) bufferPendingUses() {
	for use := range r.poller.IteratePendingUses() {
		r.bufferRecord(probe.Bytes(&use))
	}
}
