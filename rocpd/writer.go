package rocpd

import (
	_ "embed" // for the schema
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"
	"uuid"

	"github.com/ncruces/go-sqlite3"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
)

var (
	//go:embed tables.sql
	tablesSQL string
	//go:embed views.sql
	viewsSQL string
)

// A transaction is committed when it reaches either limit. commitInterval bounds the data lost in a crash;
// maxTransactionEvents bounds the size of the WAL, the memory of a replay and the distance between its watermarks.
const (
	commitInterval       = 500 * time.Millisecond
	maxTransactionEvents = 1 << 17
)

// Writer stores an event stream incrementally. It starts no goroutine and commits only in Consume and Close, so Consume
// must be called periodically even if there are no events.
type Writer struct {
	// ExpandSamples stores separate rows for every frame of a CPU sample, as rocprofiler-systems does, so that AMD's
	// viewer shows the whole stack. It costs about 400 bytes per frame. Set it before the first batch.
	ExpandSamples bool

	path, initialPath string // as passed to Create, and resolved
	files             *fileSet
	db                *database
	isClosed          bool

	events, regions, copies, samples, readings *appender
	markerEvents, marks                        *appender
	realAllocations, virtualAllocations        *appender
	collectiveArguments                        collectiveArguments
	appenders                                  []*appender // all of the above
	scratch                                    []byte

	marker            commitMarker // of the open transaction
	committedMarker   commitMarker
	lastCommitTime    time.Time
	hasJournalRecords bool  // the open transaction has a journal row
	sampledEventCount int64 // its wall-clock samples and kernel activities, which have no event id
	completions       map[event.CallID]event.Transfer

	nextStringID, lastTrackID int64
	strings                   cache[string, int64]
	frames                    cache[event.Frame, int64]
	leafFunctions             cache[event.StackID, int64]
	commonColumns             cache[commonAttributes, *regionColumns]
	operationColumns          cache[regionAttributes, *regionColumns]
	expansions                cache[event.StackID, []frameColumns]
	rangeStacks               cache[*event.RangeStack, int64]
	rangeRecords              cache[rangeRecord, int64]
	wallAttributes            cache[wallAttributes, int64]
	codeObjects               cache[codeObjectKey, int64]
	kernels                   cache[kernelKey, int64]
	chartCount                int64
	copyCategory              int64

	samplePeriod            time.Duration
	agents                  map[agents.ID]agents.Agent
	hostAgent, unknownAgent int64
	tables                  *stream.Tables[*processRow, *threadRow, stream.Unused, *counterRow]
}

// Create starts a recording in a new file at path, with mode 0600. If path or its -wal or -shm file exists, the error
// matches [fs.ErrExist].
func Create(path string) (*Writer, error) {
	files, err := createFileSet(path)
	if err != nil {
		return nil, fmt.Errorf("create recording: %w", err)
	}
	conn, err := files.openConnection()
	if err != nil {
		files.discard()
		return nil, fmt.Errorf("create recording %s: %w", path, err)
	}
	w := &Writer{
		path: path, initialPath: files.path, files: files, db: newDatabase(conn), nextStringID: 1,
		completions:      map[event.CallID]event.Transfer{},
		strings:          cache[string, int64]{},
		frames:           cache[event.Frame, int64]{},
		leafFunctions:    cache[event.StackID, int64]{},
		expansions:       cache[event.StackID, []frameColumns]{},
		commonColumns:    cache[commonAttributes, *regionColumns]{},
		operationColumns: cache[regionAttributes, *regionColumns]{},
		rangeStacks:      cache[*event.RangeStack, int64]{},
		rangeRecords:     cache[rangeRecord, int64]{},
		wallAttributes:   cache[wallAttributes, int64]{},
		codeObjects:      cache[codeObjectKey, int64]{},
		kernels:          cache[kernelKey, int64]{},
	}
	w.tables = stream.NewTables(stream.Hooks[*processRow, *threadRow, stream.Unused, *counterRow]{
		NewProcess: w.addProcess, NewThread: w.addThread, NewCounter: w.addCounter, OnExit: w.addExit,
	})
	if w.createSchema(); w.db.err != nil {
		w.db.closeStatements()
		err := errors.Join(w.db.err, conn.Close())
		files.discard()
		return nil, fmt.Errorf("create recording %s: %w", path, err)
	}
	return w, nil
}

func (w *Writer) createSchema() {
	guid := uuid.NewV7().String()
	w.db.uuid = "_" + strings.ReplaceAll(guid, "-", "_")
	tables := strings.NewReplacer("{uuid}", w.db.uuid, "{guid}", guid).Replace(tablesSQL)
	w.db.setError(w.db.conn.Exec("BEGIN;" + tables + viewsSQL))

	major := strconv.Itoa(schemaMajor)
	w.addMetadata("uuid", w.db.uuid)
	w.addMetadata("guid", guid)
	w.addMetadata("schema_version", major+".0.0")
	w.addMetadata("schema_version_major", major)
	w.addMetadata("schema_version_minor", "0")
	w.addMetadata("schema_version_patch", "0")
	w.addMetadata(tagFormat, strconv.Itoa(formatVersion))
	w.createAppenders()
	w.copyCategory = w.internString(copyCategory)
	w.db.setError(w.db.conn.Exec("COMMIT; BEGIN IMMEDIATE"))
}

// Consume stores batch. After an error, the file keeps the committed transactions and the caller should only call
// Close.
func (w *Writer) Consume(batch *event.Batch) error {
	if w.isClosed {
		return fmt.Errorf("write %s: %w", w.path, fs.ErrClosed)
	}
	if w.db.err != nil {
		return w.wrapError()
	}
	if batch.Recording != nil {
		w.addRecording(batch.Recording)
	}
	w.tables.Define(batch)
	w.checkProcessesDefined(batch)
	forEach(batch.Stacks, w.addStack)
	forEach(batch.Calls, w.addCall)
	for _, completion := range batch.Completions {
		w.completions[completion.Call] = completion.Transfer
	}
	forEach(batch.Samples, w.addSample)
	w.addWallSamples(batch.WallSamples)
	forEach(batch.GPUActivities, w.addGPUActivity)
	w.addRanges(batch.Ranges)
	forEach(batch.Readings, w.addReading)
	forEach(batch.ShortWaits, w.addShortWaits)
	forEach(batch.Losses, func(loss *event.Loss) { w.appendJournal(tagLoss, newLossRecord(loss)) })
	forEach(batch.Notices, func(notice *event.Notice) { w.appendJournal(tagNotice, noticeRecord(*notice)) })
	w.tables.Release(batch)
	w.marker.Watermark = max(w.marker.Watermark, batch.Watermark)

	w.sampledEventCount += int64(len(batch.WallSamples))
	for i := range batch.GPUActivities {
		w.sampledEventCount += int64(len(batch.GPUActivities[i].Kernels))
	}
	if time.Since(w.lastCommitTime) >= commitInterval || w.marker.LastEvent-w.committedMarker.LastEvent+w.sampledEventCount >= maxTransactionEvents {
		w.commit()
	}
	return w.wrapError()
}

func forEach[T any](events []T, add func(*T)) {
	for i := range events {
		add(&events[i])
	}
}

func (w *Writer) addShortWaits(waits *event.ShortWaits) {
	w.appendJournal(tagShortWaits, shortWaitsRecord{
		waits.Thread, waits.Function, waits.Start, waits.End, waits.Calls, waits.Blocked, w.internRanges(waits.Ranges), waits.Weight,
	})
}

func (w *Writer) addMetadata(tag, value string) {
	w.db.exec("INSERT INTO rocpd_metadata{uuid} (tag, value) VALUES (?, ?)", tag, value)
}

func (w *Writer) appendJournal(tag string, record any) {
	w.addMetadata(tag, w.db.marshal(record))
	w.hasJournalRecords = true
}

func (w *Writer) commit() {
	w.lastCommitTime = time.Now()
	for _, table := range w.appenders {
		table.flush()
	}
	w.applyCompletions()
	if w.hasJournalRecords || w.marker.Closed || len(w.marker.Stacks) > 0 ||
		w.marker.LastEvent != w.committedMarker.LastEvent || w.marker.Watermark != w.committedMarker.Watermark {
		w.appendJournal(tagCommitMarker, w.marker)
	}
	w.db.setError(w.files.checkHeader())
	w.db.exec("COMMIT")
	if w.db.err == nil && !w.marker.Closed && !w.files.followRename() {
		w.reopenAfterMove()
	}
	w.db.exec("BEGIN IMMEDIATE") // locks out viewers that write to the files that they open
	w.marker.Stacks, w.hasJournalRecords, w.sampledEventCount = w.marker.Stacks[:0], false, 0
	w.committedMarker = w.marker
}

func (w *Writer) wrapError() error {
	switch err := w.db.err; {
	case err == nil:
		return nil
	case errors.Is(err, sqlite3.FULL):
		return fmt.Errorf("write %s: the disk is full, so the recording ends early: %w", w.path, err)
	default:
		return fmt.Errorf("write %s: %w", w.path, err)
	}
}

// Size returns the recording's current size on disk, in bytes. It may be called from any goroutine.
func (w *Writer) Size() int64 { return w.files.measureSize() }

// Close commits the open transaction and merges the WAL into a single file. It also returns any error that Consume
// returned. [Writer.Path] is then the path of the file.
func (w *Writer) Close() error {
	if w.isClosed {
		return nil
	}
	w.isClosed, w.marker.Closed = true, true
	for process := range w.tables.Processes() {
		w.updateProcessEnd(process, w.marker.Watermark)
	}
	w.updateProcessEnd(&processRow{pid: machinePID}, w.marker.Watermark)
	w.commit()
	w.db.closeStatements()

	if w.files.conn != nil && errors.Is(w.files.checkHeader(), errOverwritten) {
		w.db.err = errOverwritten // the cause of any earlier error
		return errors.Join(w.wrapError(), w.files.abandon())
	}
	return errors.Join(w.wrapError(), w.closeFiles())
}
