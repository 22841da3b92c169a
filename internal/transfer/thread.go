package transfer

import "github.com/roctap/roctap/internal/probe"

// Thread is the state that a [Correlator] keeps for one thread: the HSA calls within its open call. Their records
// precede that of the open call.
type Thread struct {
	process  *Process
	children childCopies
	batch    *batchChildren // nil unless a batch call is open
	grant    accessGrant
}

// NewThread returns the state for a new thread of the process.
func (p *Process) NewThread() *Thread { return &Thread{process: p} }

// HandleLoss discards the state of the thread that a record lost before record may have invalidated.
func (t *Thread) HandleLoss(record *probe.Call) {
	t.grant = accessGrant{}
	t.children.selectCall(getCopyID(record)).isIncomplete = true
}

// AddHSACopy adds the record of an HSA copy function that is not part of an open batch. The call is a copy itself,
// is nested in one, or was made by HIP outside any call.
func (t *Thread) AddHSACopy(record *probe.Call) {
	hasSignal := record.Copy.Submission.Signal != 0
	switch {
	case record.IsCountedCopy || record.ParentStart != 0:
		t.children.selectCall(getCopyID(record)).addRecord(record)
		t.process.hasNestedSubmissions = t.process.hasNestedSubmissions || record.ParentStart != 0 && hasSignal
	case hasSignal:
		t.process.addWorkerCopy(record)
	}
}

// IsExecutedByHSA reports whether the HSA copies nested in record, which has a copy payload, cover all of its bytes.
func (t *Thread) IsExecutedByHSA(record *probe.Call) bool {
	return t.children.copyID == record.Start && t.children.coversBytes(record.Copy.Bytes)
}
