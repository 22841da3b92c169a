package pprofout

import (
	"maps"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
)

// Profile returns the current profile. It shares no memory with the builder.
func (b *Builder) Profile() *profile.Profile {
	p := &profile.Profile{
		SampleType: []*profile.ValueType{
			bytesIndex:      {Type: "bytes", Unit: "bytes"},
			callsIndex:      {Type: "calls", Unit: "count"},
			blockedIndex:    {Type: "blocked", Unit: "nanoseconds"},
			cpuIndex:        {Type: "cpu", Unit: "nanoseconds"},
			wallIndex:       {Type: "wall", Unit: "nanoseconds"},
			gpuIndex:        {Type: "gpu", Unit: "nanoseconds"},
			dispatchesIndex: {Type: "dispatches", Unit: "count"},
			allocSpaceIndex: {Type: "alloc_space", Unit: "bytes"},
			inuseSpaceIndex: {Type: "inuse_space", Unit: "bytes"},
			collectiveIndex: {Type: "collective_bytes", Unit: "bytes"},
		},
		DefaultSampleType: "bytes",
		PeriodType:        &profile.ValueType{Type: "cpu", Unit: "nanoseconds"},
		Period:            int64(b.recording.SamplePeriod),
		DurationNanos:     int64(max(b.endTime.Sub(b.recording.Start), 0)),
		Comments:          b.buildComments(),
	}
	if !b.recording.WallStart.IsZero() {
		p.TimeNanos = b.recording.WallStart.UnixNano()
	}
	if programNames := b.formatProgramNames(); programNames != "" {
		// pprof takes its title from the first mapping, which would otherwise be the runtime's library.
		p.Mapping = []*profile.Mapping{{ID: 1, File: programNames, HasFunctions: true}}
	}
	builder := newLocationBuilder(p, &b.frames)
	for source := range sampleSourceCount {
		for _, key := range b.samples[source].listSortedKeys() {
			b.addSamples(p, builder, source, key)
		}
	}
	losses := b.diagnostics.losses
	lostValues := sampleValues{
		bytesIndex: int64(losses[event.LostCopies].Bytes), callsIndex: int64(losses[event.LostCopies].Count),
		cpuIndex: int64(losses[event.LostSamples].Count) * p.Period, dispatchesIndex: int64(losses[event.LostDispatches].Count),
	}
	if lostValues != (sampleValues{}) {
		p.Sample = append(p.Sample, &profile.Sample{Location: []*profile.Location{builder.internMarker("[lost]")}, Value: lostValues[:]})
	}
	builder.assignAddresses()
	return p
}

// formatProgramNames returns the first maxNames names, in sorted order, of the processes that have samples.
func (b *Builder) formatProgramNames() string {
	const maxNames = 3
	nameSet := map[string]bool{}
	for _, table := range b.samples {
		for _, totals := range table.totals {
			if totals.owner != nil {
				nameSet[totals.owner.process.Name] = true
			}
		}
	}
	delete(nameSet, "")
	names := slices.Sorted(maps.Keys(nameSet))
	if len(names) > maxNames {
		names = append(names[:maxNames], "…")
	}
	return sanitizeText(strings.Join(names, ", "))
}

// addSamples adds the sample with source and key to p, and a second one for its queued time.
func (b *Builder) addSamples(p *profile.Profile, builder *locationBuilder, source sampleSource, key sampleKey) {
	totals := b.samples[source].totals[key]
	addSample := func(values sampleValues) *profile.Sample {
		sample := &profile.Sample{Location: builder.buildLocations(source, key, totals), Value: values[:]}
		sample.Label, sample.NumLabel = b.buildLabels(source, key, totals.owner)
		p.Sample = append(p.Sample, sample)
		return sample
	}
	addSample(totals.values)
	if totals.queuedTime > 0 {
		addSample(sampleValues{blockedIndex: int64(totals.queuedTime)}).Label["phase"] = []string{"queued"}
	}
}
