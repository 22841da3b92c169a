package rocpd

import (
	"encoding/json"
	"fmt"

	"github.com/ncruces/go-sqlite3"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
)

// maxBatchEvents is the maximum event count of a replayed batch.
const maxBatchEvents = 1024

// unclosedNotice is the last event of a recording whose writer was killed, failed or is still running.
const unclosedNotice = "the recording was not closed, so its end may be missing"

// Replay passes the events of the recording at path to consumer. Events of one kind keep their order, except that a
// completion is in the same batch as its call. Replay modifies no file, and returns an error of consumer unwrapped.
// It also reads the files of rocprofv3 and rocprofiler-systems. path may be a result of [ListRecordings].
func Replay(path string, consumer event.Consumer) error {
	output := &batcher{consumer: consumer}
	err := readDatabase(path, func(db *database, isForeign bool) {
		if output.db = db; isForeign {
			newForeignReplay(output).run()
		} else {
			newReplay(output).run(path)
		}
	})
	if output.hasConsumerError {
		return output.db.err
	}
	return err
}

// Describe returns the first event of the recording at path and its last watermark, without reading the other events.
func Describe(path string) (recording *event.Recording, end event.Time, err error) {
	err = readDatabase(path, func(db *database, isForeign bool) {
		if isForeign {
			recording, end = newForeignReplay(&batcher{db: db}).readRecording()
			return
		}
		recordingJSON := db.readMetadata(tagRecording)
		markerJSON := db.queryText("SELECT value FROM rocpd_metadata WHERE tag = ? ORDER BY id DESC LIMIT 1", tagCommitMarker)
		if recordingJSON == "" || markerJSON == "" {
			db.setError(errNoRecording)
		}
		recording, end = db.decode[recordingRecord]([]byte(recordingJSON)).toRecording(), db.decode[commitMarker]([]byte(markerJSON)).Watermark
	})
	return recording, end, err
}

// readDatabase opens the file at path, calls visit and closes the file. isForeign is true if another tool wrote the file.
func readDatabase(path string, visit func(db *database, isForeign bool)) error {
	db, err := openRecording(path)
	if err == nil {
		db.checkVersions()
		visit(db, db.readMetadata(tagFormat) == "")
		err = db.close()
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", path, translateError(err))
	}
	return nil
}

// batcher collects events into batches for a consumer.
type batcher struct {
	db               *database
	consumer         event.Consumer
	batch            event.Batch
	eventCount       int
	hasConsumerError bool // db.err came from the consumer
}

// countEvent counts an event that was appended to the batch, and flushes a full batch.
func (b *batcher) countEvent() {
	if b.eventCount++; b.eventCount >= maxBatchEvents {
		b.flush()
	}
}

func (b *batcher) flush() {
	if b.db.err == nil {
		b.db.err = b.consumer.Consume(&b.batch)
		b.hasConsumerError = b.db.err != nil
	}
	b.batch.Reset()
	b.eventCount = 0
}

// replay reads the journal in order, and at each commit marker reads the table rows up to that marker.
type replay struct {
	*batcher
	regions, readings, marks                    *sqlite3.Stmt
	calls, copies                               *prefetchCursor
	nextRegion, nextCopy, nextReading, nextMark int64 // the ids of the cursors' current rows

	tables *stream.Tables[bool, bool, stream.Unused, *replayedCounter] // true for a defined process or thread
	// deferred is the journal events that are applied at the commit marker: threads and exits, which end the lifetime of ids,
	// and wall-clock samples and GPU activity, which refer to the marker's stacks.
	deferred event.Batch

	lastMarker     commitMarker
	hasRecording   bool
	frames         cache[int64, event.Frame]
	attributes     cache[uint64, *decodedAttributes]
	rangeStacks    cache[int64, *event.RangeStack]
	wallAttributes cache[int64, wallAttributes]
	kernels        cache[int64, event.Kernel]
	timings        cache[string, event.Timing] // keyed by the extdata of a copy without a completion
}

type replayedCounter struct {
	divisor float64 // see [restoreValue]
}

func newReplay(output *batcher) *replay {
	return &replay{
		batcher: output, frames: cache[int64, event.Frame]{}, attributes: cache[uint64, *decodedAttributes]{},
		timings: cache[string, event.Timing]{}, rangeStacks: cache[int64, *event.RangeStack]{},
		wallAttributes: cache[int64, wallAttributes]{}, kernels: cache[int64, event.Kernel]{},
		tables: stream.NewTables(stream.Hooks[bool, bool, stream.Unused, *replayedCounter]{
			NewProcess: func(*event.Process) bool { return true },
			NewThread:  func(*event.Thread, bool) bool { return true },
			NewCounter: func(*event.Counter, bool) *replayedCounter { return &replayedCounter{} },
		}),
	}
}

func (r *replay) run(path string) {
	stopPrefetch := r.openCursors(path)
	defer stopPrefetch()
	for row := range r.db.query("SELECT tag, value FROM rocpd_metadata ORDER BY id") {
		r.readJournalRecord(row.ColumnText(0), []byte(row.ColumnText(1)))
	}
	if !r.hasRecording {
		r.db.setError(errNoRecording)
	}
	if !r.lastMarker.Closed {
		r.batch.Notices = append(r.batch.Notices, event.Notice{Time: r.lastMarker.Watermark, Text: unclosedNotice, Kind: event.NoticeTruncated})
		r.flush()
	}
}

func (db *database) decode[T any](encoded []byte) (record T) {
	if err := json.Unmarshal(encoded, &record); err != nil {
		db.setError(fmt.Errorf("%w: %w", errCorrupt, err))
	}
	return record
}

func (db *database) decodeString[T any](id int64) T {
	return db.decode[T]([]byte(db.queryText("SELECT string FROM rocpd_string WHERE id = ?", id)))
}

func (r *replay) readJournalRecord(tag string, value []byte) {
	batch := &r.batch
	switch tag {
	case tagRecording:
		batch.Recording, r.hasRecording = r.db.decode[recordingRecord](value).toRecording(), true
	case tagProcess:
		process := event.Process(r.db.decode[processRecord](value))
		r.defineIDs(event.Batch{Processes: []event.Process{process}})
		batch.Processes = append(batch.Processes, process)
	case tagThread:
		thread := event.Thread(r.db.decode[threadRecord](value))
		r.requireDefined(r.tables.Process(thread.Process))
		r.defineIDs(event.Batch{Threads: []event.Thread{thread}})
		batch.Threads, r.deferred.Threads = append(batch.Threads, thread), append(r.deferred.Threads, thread)
	case tagCounter:
		r.addCounter(r.db.decode[counterRecord](value))
	case tagShortWaits:
		waits := r.db.decode[shortWaitsRecord](value)
		r.requireDefined(r.tables.Thread(waits.Thread))
		batch.ShortWaits = append(batch.ShortWaits, event.ShortWaits{
			Thread: waits.Thread, Function: waits.Function, Start: waits.Start, End: waits.End,
			Calls: waits.Calls, Blocked: waits.Blocked, Ranges: r.readRanges(waits.Ranges), Weight: waits.Weight,
		})
	case tagWallSamples:
		for _, record := range r.db.decode[[]wallSampleRecord](value) {
			r.deferred.WallSamples = append(r.deferred.WallSamples, r.decodeWallSample(record))
		}
	case tagGPUActivity:
		r.deferred.GPUActivities = append(r.deferred.GPUActivities, r.decodeGPUActivity(r.db.decode[gpuActivityRecord](value)))
	case tagLoss:
		batch.Losses = append(batch.Losses, r.db.decode[lossRecord](value).toLoss(r.lastMarker.Watermark))
	case tagNotice:
		batch.Notices = append(batch.Notices, r.db.decode[noticeRecord](value).toNotice())
	case tagExit:
		r.deferred.Exits = append(r.deferred.Exits, event.Exit(r.db.decode[exitRecord](value)))
	case tagCommitMarker:
		r.readTransaction(r.db.decode[commitMarker](value))
		return
	default:
		return
	}
	r.countEvent()
}

// defineIDs adds the definitions in batch to the id tables.
func (r *replay) defineIDs(batch event.Batch) { r.tables.Define(&batch) }

// requireDefined fails the replay unless isDefined, since a consumer would silently drop the events of an undefined id.
func (r *replay) requireDefined(isDefined bool) {
	if !isDefined {
		r.db.setError(errCorrupt)
	}
}

func (r *replay) addCounter(record counterRecord) {
	counter := event.Counter{
		ID: record.ID, Name: record.Name, Unit: record.Unit, Agent: record.Agent, CPU: event.Maybe[int](record.CPU), Process: record.Process, Source: record.Source,
	}
	r.defineIDs(event.Batch{Counters: []event.Counter{counter}})
	state := r.tables.Counter(record.ID)
	if r.requireDefined(state != nil); state != nil {
		state.divisor = record.Divisor
	}
	r.batch.Counters = append(r.batch.Counters, counter)
}

// readTransaction emits the stacks, table rows and exits of the transaction that marker ends.
func (r *replay) readTransaction(marker commitMarker) {
	if !r.hasRecording {
		return
	}
	for _, id := range marker.Stacks {
		r.readStack(id)
		r.countEvent()
	}
	for r.db.err == nil {
		nextID := min(r.nextRegion, r.nextCopy, r.nextReading, r.nextMark)
		if nextID > marker.LastEvent || nextID == endOfRows {
			break
		}
		switch nextID {
		case r.nextRegion:
			r.readRegion()
		case r.nextCopy:
			r.readCopyWithoutRegion()
		case r.nextReading:
			r.readReading()
		default:
			r.readMark()
		}
		r.countEvent()
	}
	r.batch.WallSamples = append(r.batch.WallSamples, r.deferred.WallSamples...)
	r.batch.GPUActivities = append(r.batch.GPUActivities, r.deferred.GPUActivities...)
	r.batch.Exits = append(r.batch.Exits, r.deferred.Exits...)
	r.tables.Release(&r.deferred)
	r.deferred.Reset()
	r.batch.Watermark, r.lastMarker = marker.Watermark, marker
	r.flush()
}

func (r *replay) readStack(id int64) {
	record := r.db.decodeString[stackRecord](id)
	frames := make([]event.Frame, len(record.Frames))
	for i, id := range record.Frames {
		frame, isCached := r.frames[id]
		if !isCached {
			frame = r.frames.put(id, r.db.decodeString[frameRecord](id).toFrame())
		}
		frames[i] = frame
	}
	r.batch.Stacks = append(r.batch.Stacks, event.Stack{ID: record.ID, Frames: frames})
}
