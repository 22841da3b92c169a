package calls

// The tests that use package callstest are external, because it imports this package.
const (
	PerThreadStream    = perThreadStream
	ShortWaitThreshold = shortWaitThreshold
	MaxRangeDepth      = maxRangeDepth
	MaxRangeChanges    = maxRangeChanges
)

func (t *Thread) RangeChangeCount() int { return len(t.ranges.history) }

func (p *Process) StreamCount() int { return len(p.streams) }
