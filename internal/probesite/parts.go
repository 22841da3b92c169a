package probesite

// ListParts returns the start addresses of the functions and cold parts that can execute in the stack frame of the export
// at address, in the order of their distance from it. It follows tail calls, and dispatch tables as far as the file
// determines them.
func (l *Library) ListParts(address uint64) (startAddresses []uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, part := range l.buildFlowGraph(address, l.newSlotResolver(nil)).parts {
		startAddresses = append(startAddresses, part.start)
	}
	return startAddresses
}
