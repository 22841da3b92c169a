package transfer

// The tests that use package callstest are external, because it imports this package.
const (
	MinPollInterval    = minPollInterval
	MaxTrackedCopies   = maxTrackedCopies
	GranuleBits        = granuleBits
	AveragingWindow    = averagingWindow
	BurstDuration      = burstDuration
	LocationTypeDevice = locationTypeDevice
)

func (c *Correlator) QueueCapacity() int { return len(c.queue.ring) }
func (c *Correlator) AwaitingCount() int { return len(c.awaitingObservation) }
func (p *SignalPoller) SignalCount() int { return len(p.bySignal) }
