package rocpd

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"strings"
	"unsafe"

	"github.com/ncruces/go-sqlite3"
)

// database is a connection with a sticky error: after the first error it runs no statement, so callers need not check
// each one.
type database struct {
	conn       *sqlite3.Conn
	uuid       string // replaces {uuid} in SQL
	statements map[string]*sqlite3.Stmt
	err        error
}

func newDatabase(conn *sqlite3.Conn) *database {
	return &database{conn: conn, statements: map[string]*sqlite3.Stmt{}}
}

// setError stores err unless it is nil or an earlier error is stored.
func (db *database) setError(err error) {
	if err != nil && db.err == nil {
		db.err = err
	}
}

// prepare returns the cached statement for sql with args bound, or nil after an error.
func (db *database) prepare(sql string, args ...any) *sqlite3.Stmt {
	stmt := db.statements[sql]
	if stmt == nil && db.err == nil {
		if stmt, _, db.err = db.conn.Prepare(strings.ReplaceAll(sql, "{uuid}", db.uuid)); db.err == nil {
			db.statements[sql] = stmt
		}
	}
	for i := 0; i < len(args) && db.err == nil; i++ {
		db.err = bindParameter(stmt, i+1, args[i])
	}
	if db.err != nil {
		return nil
	}
	return stmt
}

func bindParameter(stmt *sqlite3.Stmt, param int, arg any) error {
	switch arg := arg.(type) {
	case nil:
		return stmt.BindNull(param)
	case int:
		return stmt.BindInt(param, arg)
	case int64:
		return stmt.BindInt64(param, arg)
	case string:
		// Replace invalid UTF-8: Python, and therefore AMD's tools, cannot read a row that contains it.
		return stmt.BindText(param, string([]rune(arg)))
	}
	return fmt.Errorf("bind parameter %d: unsupported type %T", param, arg)
}

func (db *database) exec(sql string, args ...any) {
	if stmt := db.prepare(sql, args...); stmt != nil {
		db.setError(stmt.Exec())
	}
}

func (db *database) query(sql string, args ...any) iter.Seq[*sqlite3.Stmt] {
	return func(yield func(*sqlite3.Stmt) bool) {
		stmt := db.prepare(sql, args...)
		if stmt == nil {
			return
		}
		for db.err == nil && stmt.Step() {
			if !yield(stmt) {
				break
			}
		}
		db.setError(stmt.Reset())
	}
}

// queryInt returns the first column of the first row of sql, or zero if there is no row.
func (db *database) queryInt(sql string, args ...any) int64 {
	for row := range db.query(sql, args...) {
		return row.ColumnInt64(0)
	}
	return 0
}

// queryText returns the first column of the first row of sql, or "" if there is no row.
func (db *database) queryText(sql string, args ...any) string {
	for row := range db.query(sql, args...) {
		return row.ColumnText(0)
	}
	return ""
}

func (db *database) marshal(record any) string {
	encoded, err := json.Marshal(record)
	db.setError(err)
	return string(encoded)
}

// closeStatements finalizes all cached statements. It ignores their errors, which were stored when they occurred.
func (db *database) closeStatements() {
	for _, stmt := range db.statements {
		_ = stmt.Close()
	}
	clear(db.statements)
}

// close closes the connection, and returns the first error of db.
func (db *database) close() error {
	db.closeStatements()
	db.setError(db.conn.Close())
	return db.err
}

// errCorrupt is the error for any row that violates the format.
var errCorrupt = errors.New("the file is corrupt or truncated")

// A bulk INSERT amortizes the cost of starting a statement, which is several times that of a row. Its row count is a power of two,
// so that few statements are prepared.
const (
	maxInsertRowBits = 8
	rowsPerInsert    = 1 << maxInsertRowBits
)

// appender buffers rows for one table and inserts them in bulk, without allocating. A row consists of integers, except
// that its last column may be TEXT or FLOAT.
type appender struct {
	db        *database
	insertSQL [maxInsertRowBits + 1]string // by the logarithm of its row count
	lastType  sqlite3.Datatype
	rowCount  int
	values    []int64 // a TEXT value is stored as its end offset in texts, a FLOAT value as its bits
	texts     []byte
}

// newAppender returns an appender for tableSpec, a table name with its column list. values is the SQL tuple of one row,
// with a ? for each variable column, and lastType is the type of the last parameter.
func newAppender(db *database, tableSpec, values string, lastType sqlite3.Datatype) *appender {
	// With OR FAIL, SQLite needs no statement journal unless the rows specify their ids. Any failure rolls back the
	// whole transaction.
	insert := "INSERT OR FAIL INTO " + tableSpec + " VALUES " + values
	a := &appender{db: db, lastType: lastType}
	for rowBits := range a.insertSQL {
		a.insertSQL[rowBits] = insert + strings.Repeat(","+values, 1<<rowBits-1)
	}
	return a
}

func (a *appender) addRow(values ...int64) {
	a.values = append(a.values, values...)
	if a.rowCount++; a.rowCount == rowsPerInsert {
		a.flush()
	}
}

// storeText buffers value for a row's last column, and returns the number to pass to addRow for that column.
func (a *appender) storeText(value []byte) int64 {
	a.texts = append(a.texts, value...)
	return int64(len(a.texts))
}

func (a *appender) flush() {
	if a.rowCount > 0 && a.db.err == nil {
		a.db.err = a.insertRows()
	}
	a.rowCount, a.values, a.texts = 0, a.values[:0], a.texts[:0]
}

func (a *appender) insertRows() error {
	columnCount := len(a.values) / a.rowCount
	texts := unsafe.String(unsafe.SliceData(a.texts), len(a.texts)) // binding copies it
	var textStart int64
	for values := a.values; len(values) > 0; {
		rowBits := bits.Len(uint(len(values)/columnCount)) - 1
		stmt := a.db.prepare(a.insertSQL[rowBits])
		if stmt == nil {
			return a.db.err
		}
		column := 0
		for i, value := range values[:columnCount<<rowBits] {
			var err error
			switch column++; {
			case column < columnCount || a.lastType == sqlite3.INTEGER:
				err = stmt.BindInt64(i+1, value)
			case a.lastType == sqlite3.FLOAT:
				err = stmt.BindFloat(i+1, math.Float64frombits(uint64(value)))
			default:
				err = stmt.BindText(i+1, texts[textStart:value])
				textStart = value
			}
			if err != nil {
				return err
			}
			if column == columnCount {
				column = 0
			}
		}
		if err := stmt.Exec(); err != nil {
			return err
		}
		values = values[columnCount<<rowBits:]
	}
	return nil
}
