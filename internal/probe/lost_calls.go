package probe

import "time"

// LossBuckets is the cumulative counts of lost calls. A call that started at time t is counted at the index
// t / LossBucketWidth, modulo the length.
type LossBuckets [cLossBucketLayoutLOSS_BUCKET_COUNT]cLossBucket

// LossBucketWidth is the range of start times of one element of [LossBuckets].
const LossBucketWidth time.Duration = 1 << cLossBucketLayoutLOSS_BUCKET_SHIFT

// ReadLossBuckets fills buckets. They include every call that an earlier [Probes.ReadLosses] has counted.
func (p *Probes) ReadLossBuckets(buckets *LossBuckets) error { return p.objects.LostCalls.Get(buckets) }
