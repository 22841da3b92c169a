package rocpd

import (
	"context"
	"sync"
)

// rowCursor is the part of a SQLite statement that reads rows.
type rowCursor interface {
	Step() bool
	ColumnInt64(column int) int64
	Err() error
}

const (
	rowsPerChunk    = 4096
	maxChunkBytes   = 1 << 20 // of text
	maxQueuedChunks = 2
)

// rowChunk is consecutive rows of a query whose columns are integers, except that the last may be text.
type rowChunk struct {
	integers []int64
	text     []byte
	textEnds []int // one for each row
}

// prefetchCursor reads the rows of a query on its own connection and goroutine. SQLite takes most of a replay's time, and a
// connection uses one core. The connection may see a later snapshot than the replay's, whose additional rows follow the replay's
// last commit marker.
type prefetchCursor struct {
	integerCount      int
	filled, recycled  chan *rowChunk
	chunk             *rowChunk
	rowIndex          int
	err               error // valid once filled is closed
	hasReachedLastRow bool
}

// startPrefetch starts to read sql from the recording at path, until ctx is canceled. Its first integerCount columns are integers. The
// goroutine is added to group.
func startPrefetch(ctx context.Context, group *sync.WaitGroup, path, sql string, integerCount int) *prefetchCursor {
	c := &prefetchCursor{
		integerCount: integerCount, filled: make(chan *rowChunk, maxQueuedChunks), recycled: make(chan *rowChunk, maxQueuedChunks+2), chunk: &rowChunk{},
	}
	// The file is opened here, so that path means the same file, in the same mount namespace, as for the caller.
	db, err := openRecording(path)
	if err != nil {
		c.err = err
		close(c.filled)
		return c
	}
	group.Go(func() {
		defer close(c.filled)
		c.fillChunks(ctx, db, sql)
		c.err = db.close() // the replay adds the path
	})
	return c
}

func (c *prefetchCursor) fillChunks(ctx context.Context, db *database, sql string) {
	chunk := &rowChunk{}
	sendChunk := func() (isSent bool) {
		select {
		case c.filled <- chunk:
		case <-ctx.Done():
			return false
		}
		select {
		case chunk = <-c.recycled:
			*chunk = rowChunk{chunk.integers[:0], chunk.text[:0], chunk.textEnds[:0]}
		default:
			chunk = &rowChunk{}
		}
		return true
	}
	columnCount := 0
	for row := range db.query(sql) {
		for column := range c.integerCount {
			chunk.integers = append(chunk.integers, row.ColumnInt64(column))
		}
		if columnCount == 0 {
			columnCount = row.ColumnCount()
		}
		if columnCount > c.integerCount {
			chunk.text = append(chunk.text, row.ColumnRawText(c.integerCount)...)
		}
		chunk.textEnds = append(chunk.textEnds, len(chunk.text))
		if (len(chunk.textEnds) == rowsPerChunk || len(chunk.text) >= maxChunkBytes) && !sendChunk() {
			return
		}
	}
	if len(chunk.textEnds) > 0 {
		sendChunk()
	}
}

// Step moves to the next row, and reports whether there is one.
func (c *prefetchCursor) Step() bool {
	if c.rowIndex+1 < len(c.chunk.textEnds) {
		c.rowIndex++
		return true
	}
	chunk, isOpen := <-c.filled
	if c.hasReachedLastRow = !isOpen; isOpen {
		select {
		case c.recycled <- c.chunk:
		default:
		}
		c.chunk, c.rowIndex = chunk, 0
	}
	return isOpen
}

// Err returns the error that ended the query, if Step has returned false.
func (c *prefetchCursor) Err() error {
	if !c.hasReachedLastRow {
		return nil
	}
	return c.err
}

// ColumnInt64 returns an integer column of the current row, or zero if there is no row.
func (c *prefetchCursor) ColumnInt64(column int) int64 {
	if len(c.chunk.textEnds) == 0 {
		return 0
	}
	return c.chunk.integers[c.rowIndex*c.integerCount+column]
}

// readText returns the text column of the current row, or nil if there is no row. It is valid until the next step.
func (c *prefetchCursor) readText() []byte {
	switch ends := c.chunk.textEnds; {
	case len(ends) == 0:
		return nil
	case c.rowIndex == 0:
		return c.chunk.text[:ends[0]]
	default:
		return c.chunk.text[ends[c.rowIndex-1]:ends[c.rowIndex]]
	}
}
