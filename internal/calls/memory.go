package calls

// This file has the effects of the calls with a memory payload. Package transfer classifies endpoints by them.

func (d *Dispatcher) createHandle(inv *invocation) {
	if inv.record.HasSucceeded() {
		inv.thread.process.copies.CreateHandle(inv.record.Memory(), inv.record.HipMajor)
	}
}

func (d *Dispatcher) releaseHandle(inv *invocation) {
	inv.thread.process.copies.ReleaseHandle(inv.record.Memory())
}

func (d *Dispatcher) grantLocation(inv *invocation) {
	inv.thread.copies.GrantLocation(inv.record.Memory())
}

func (d *Dispatcher) grantAgent(inv *invocation) {
	inv.thread.copies.GrantAgent(inv.record.Memory())
}

func (d *Dispatcher) mapMemory(inv *invocation) {
	inv.thread.process.copies.RemapMemory(inv.record.Memory(), true)
	d.addReference(inv)
}

func (d *Dispatcher) unmapMemory(inv *invocation) {
	inv.thread.process.copies.RemapMemory(inv.record.Memory(), false)
}

func (d *Dispatcher) allocatePinned(inv *invocation) {
	switch process := inv.thread.process.copies; {
	case !inv.record.HasSucceeded():
	case inv.function.IsHSA():
		process.AddPoolAllocation(inv.record.Memory())
	default:
		process.AddHostAllocation(inv.record.Memory())
	}
}

func (d *Dispatcher) freeMemory(inv *invocation) {
	inv.thread.process.copies.FreeMemory(inv.record.Memory())
}

func (d *Dispatcher) unpinMemory(inv *invocation) {
	inv.thread.copies.UnpinMemory(inv.record)
}
