// Package transfer determines what the record of a copy lacks: the memory kind and GPU of each endpoint, the path
// that the runtime chose, and the interval of the transfer.
//
// A [SignalPoller] runs on the goroutine that reads the ring buffer, because a signal must be read while its copy is
// in flight. A [Correlator] runs on the merger's goroutine, with any delay. It receives copies from package calls, and
// the poller's observations. Neither accesses BPF. docs/copies.md specifies their rules.
package transfer
