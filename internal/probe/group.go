package probe

// Group identifies uprobes that share a link, so that they can be detached from a process while the others stay.
type Group uint8

// The groups, in the order in which they are attached.
const (
	// GroupSubmissionExits is the exits of HSA's linear asynchronous copies. A call that HIP makes does not need them.
	GroupSubmissionExits Group = iota
	GroupPermanent
	// GroupWindowed is the copy, fill and wait functions, which an overhead budget detaches between windows.
	GroupWindowed
	// GroupEvents is the functions that record, destroy or enqueue a wait for HIP events. They are traced only to bound copies
	// by event waits, and to follow a capture across streams.
	GroupEvents
	GroupCount
)

// EventlessLaunchesPerRecord is EVENTLESS_LAUNCHES_PER_RECORD in bpf/entry.h.
const EventlessLaunchesPerRecord = 32
