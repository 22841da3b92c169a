package target

import "time"

// Options configures a [Tracker].
type Options struct {
	// IsPassive makes the tracker only scan the processes that are already running, and attach no uprobe.
	IsPassive bool
	// StartTimeout replaces [attachTimeout] unless it is zero.
	StartTimeout time.Duration
	// StoreArguments keeps whole command lines, with secrets masked, and whole task names.
	StoreArguments bool
	// LaunchStacks attaches the probe that sees kernel launches.
	LaunchStacks bool
	// HasBudget lets [probe.GroupWindowed] be detached from each process, which then has its own links even under [Selection.All].
	HasBudget bool
	// DescendantTimeout is the time that descendants have to load ROCm after the last root process or ROCm process has ended.
	DescendantTimeout time.Duration
	// OnDescendantWait, if not nil, is called with a description of each such wait that exceeds [waitReportDelay], and
	// with "" when that wait ends.
	OnDescendantWait func(message string)
}
