package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/textfmt"
)

const (
	defaultSizeLimit = 4 << 30
	minSizeLimit     = 32 << 20 // the write-ahead log alone grows to half of this
	// maxDiskReserve is the free space, in bytes, that is left for the target's own files. The reserve is smaller if
	// little more than this was free at the start.
	maxDiskReserve = 512 << 20
	// maxStopMargin is the largest distance from the limit, in bytes, at which tracing stops. The margin holds the
	// events that are still buffered.
	maxStopMargin = 64 << 20
	// maxCallSize is the maximum number of bytes that one call occupies in the database, excluding a new stack.
	maxCallSize = 512
)

// byteSize is the value of --max-size, in bytes.
type byteSize int64

func (s *byteSize) Set(text string) error {
	if err := textfmt.CheckSeparators(text); err != nil {
		return err
	}
	size, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || size < minSizeLimit || size > math.MaxInt64 {
		return errors.New("specify a size of at least 32MiB, such as 500MB or 20GiB")
	}
	*s = byteSize(size)
	return nil
}

func (s *byteSize) String() string { return humanize.IBytes(uint64(*s)) }
func (s *byteSize) Type() string   { return "SIZE" }

// sizeLimiter is a consumer that forwards batches to downstream, and calls stop shortly before the recording reaches maxSize
// or fills the disk. Buffered events that would still exceed the limit are dropped and counted as lost.
type sizeLimiter struct {
	downstream    event.Consumer
	maxSize       int64
	readDiskUsage func() (size int64, free event.Maybe[int64])
	stop          func(reason string)

	diskReserve      event.Maybe[int64]
	now              event.Time
	isStopped        bool
	isFull           bool
	firstDroppedCall event.Maybe[event.CallID]
}

func (l *sizeLimiter) Consume(batch *event.Batch) error {
	if l.now = max(l.now, batch.Watermark); batch.Recording != nil {
		l.now = max(l.now, batch.Recording.Start)
	}
	size, free := l.readDiskUsage()
	if !l.diskReserve.Known && free.Known {
		// On a small disk the whole recording may still be in the write-ahead log at the end, and the checkpoint
		// needs the same space again.
		l.diskReserve = event.Known(min(maxDiskReserve, free.Value/4*3))
	}
	availableBytes, isLimitedByDisk := l.maxSize-size, false
	if free.Known && free.Value-l.diskReserve.Value < availableBytes {
		availableBytes, isLimitedByDisk = free.Value-l.diskReserve.Value, true
	}

	l.isFull = l.isFull || availableBytes < int64(len(batch.Calls))*maxCallSize
	if !l.isStopped && (l.isFull || availableBytes < min((size+availableBytes)/8, maxStopMargin)) {
		reason := fmt.Sprintf("the recording stopped at its size limit of %s; raise it with --max-size", humanize.IBytes(uint64(l.maxSize)))
		if isLimitedByDisk {
			reason = fmt.Sprintf("the recording stopped because the disk has only %s free", humanize.IBytes(uint64(free.Value)))
		}
		batch.Notices = append(batch.Notices, event.Notice{Time: l.now, Text: reason, Kind: event.NoticeTruncated})
		l.isStopped = true
		l.stop(reason)
	}
	if l.isFull {
		l.dropEvents(batch)
	}
	return l.downstream.Consume(batch)
}

// dropEvents removes the calls, samples and stacks from batch, and the completions of dropped calls.
// It adds losses that count the calls and samples.
func (l *sizeLimiter) dropEvents(batch *event.Batch) {
	losses := map[event.LossKind]event.Loss{}
	addLoss := func(kind event.LossKind, start event.Time, byteCount uint64) {
		loss := losses[kind]
		loss.Add(start, byteCount)
		losses[kind] = loss
	}
	for i := range batch.Calls {
		call := &batch.Calls[i]
		if call.IsCopy {
			addLoss(event.LostCopies, call.Start, call.Bytes.Value)
		} else {
			addLoss(selectLossKind(call.Role), call.Start, 0)
		}
		if !l.firstDroppedCall.Known || call.ID < l.firstDroppedCall.Value {
			l.firstDroppedCall = event.Known(call.ID)
		}
	}
	for _, sample := range batch.Samples {
		addLoss(event.LostSamples, sample.Time, 0)
	}
	for _, run := range batch.WallSamples {
		loss := losses[event.LostWallSamples]
		loss.Add(run.Start, 0)
		loss.Count, loss.End = loss.Count+uint64(run.Samples)-1, max(loss.End, run.End)
		losses[event.LostWallSamples] = loss
	}
	batch.WallSamples = batch.WallSamples[:0]
	for _, kind := range event.LossKinds() {
		if loss, isLost := losses[kind]; isLost {
			loss.Kind, loss.Time = kind, l.now
			batch.Losses = append(batch.Losses, loss)
		}
	}
	for i := range batch.GPUActivities {
		kernels := slices.Clone(batch.GPUActivities[i].Kernels) // the original is immutable
		for j := range kernels {
			kernels[j].Stack, kernels[j].IsAmbiguous = 0, false
		}
		batch.GPUActivities[i].Kernels = kernels
	}
	batch.Calls, batch.Samples, batch.Stacks = batch.Calls[:0], batch.Samples[:0], batch.Stacks[:0]
	batch.Completions = slices.DeleteFunc(batch.Completions, func(c event.Completion) bool {
		return l.firstDroppedCall.Known && c.Call >= l.firstDroppedCall.Value
	})
}

// selectLossKind returns the kind of loss that counts a dropped call of role, other than a copy.
func selectLossKind(role event.Role) event.LossKind {
	switch role {
	case event.RoleAllocate, event.RoleFree:
		return event.LostAllocations
	case event.RoleCollective:
		return event.LostCollectives
	case event.RoleLaunch:
		return event.LostLaunches
	default:
		return event.LostCalls
	}
}
