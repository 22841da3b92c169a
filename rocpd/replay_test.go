package rocpd

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/ncruces/go-sqlite3"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

func createWriter(t testing.TB) (*Writer, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a ?#%41 run.db")
	writer, err := Create(path)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = writer.Close() })
	return writer, path
}

// writeGeneratedStream writes the stream generated from seed to writer, commits every few batches, and returns the stream.
func writeGeneratedStream(t testing.TB, writer *Writer, seed uint64, batchCount int) *eventtest.Collector {
	t.Helper()
	var writtenEvents eventtest.Collector
	var consumedCount uint64
	periodicCommitter := event.ConsumerFunc(func(*event.Batch) error {
		if consumedCount++; consumedCount%(1+seed%7) == 0 {
			writer.commit()
		}
		return nil
	})
	testbed.RequireNoError(t, eventtest.GenerateStream(seed, batchCount, event.Tee(&eventtest.Checker{}, &writtenEvents, writer, periodicCommitter)))
	return &writtenEvents
}

func writeRecording(t testing.TB, seed uint64, batchCount int) (string, *eventtest.Collector) {
	t.Helper()
	writer, path := createWriter(t)
	writtenEvents := writeGeneratedStream(t, writer, seed, batchCount)
	testbed.RequireNoError(t, writer.Close())
	return path, writtenEvents
}

func replayChecked(t testing.TB, path string) *eventtest.Collector {
	t.Helper()
	var checker eventtest.Checker
	var replayed eventtest.Collector
	testbed.RequireNoError(t, Replay(path, event.Tee(&checker, &replayed)))
	testbed.RequireNoError(t, checker.CheckEnd())
	return &replayed
}

func requireSameStream(t testing.TB, expected, actual *eventtest.Collector) {
	t.Helper()
	if expectedBatch, actualBatch := expected.Canonical(), actual.Canonical(); !reflect.DeepEqual(expectedBatch, actualBatch) {
		t.Fatalf("the replayed stream differs (-expected +actual):\n%s", cmp.Diff(expectedBatch, actualBatch))
	}
}

func TestReplayRoundTripsStream(t *testing.T) {
	for seed := range uint64(14) {
		path, writtenEvents := writeRecording(t, seed, 1+int(seed*seed))
		replayed := replayChecked(t, path)
		requireSameStream(t, writtenEvents, replayed)
		if !reflect.DeepEqual(writtenEvents.Calls, replayed.Calls) {
			t.Errorf("seed %d: the replayed calls differ (-expected +actual):\n%s", seed, cmp.Diff(writtenEvents.Calls, replayed.Calls))
		}
	}
}

// executeSQL runs sql on the database at path. {uuid} in sql is replaced with the suffix of the recording's table
// names.
func executeSQL(t *testing.T, path, sql string) {
	t.Helper()
	conn, err := sqlite3.OpenFlags(path, 0)
	testbed.RequireNoError(t, err)
	db := newDatabase(conn)
	sql = strings.ReplaceAll(sql, "{uuid}", db.readMetadata("uuid"))
	db.closeStatements()
	testbed.RequireNoError(t, errors.Join(conn.Exec("BEGIN;"+sql+";COMMIT"), conn.Close()))
}

func TestReplayRejectsInvalidFiles(t *testing.T) {
	original, _ := writeRecording(t, 1, 20)
	validContent, err := os.ReadFile(original)
	testbed.RequireNoError(t, err)
	const updateSQL = "UPDATE rocpd_metadata{uuid} SET value = '%s' WHERE tag = '%s'"
	const deleteSQL = "DELETE FROM rocpd_metadata{uuid} WHERE tag = '%s'"
	for name, test := range map[string]struct {
		data          []byte
		sql, expected string
	}{
		"empty":           {expected: "not a rocpd file"},
		"text":            {data: []byte(strings.Repeat("hello\n", 99)), expected: "not a rocpd file"},
		"other database":  {sql: "CREATE TABLE rocpd_api (id)", expected: "not a rocpd file"},
		"RPD":             {sql: "CREATE TABLE rocpd_api (id); CREATE TABLE rocpd_op (id)", expected: "RPD format of rocmProfileData (.rpd)"},
		"part of a page":  {data: validContent[:500], expected: "truncated"},
		"half":            {data: validContent[:len(validContent)/2], expected: "truncated"},
		"one byte short":  {data: validContent[:len(validContent)-1], expected: "truncated"},
		"newer schema":    {validContent, fmt.Sprintf(updateSQL, "4.1.0", "schema_version"), `schema version "4.1.0" is newer`},
		"newer format":    {validContent, fmt.Sprintf(updateSQL, fmt.Sprint(formatVersion+1), tagFormat), "upgrade roctap"},
		"bad record":      {validContent, fmt.Sprintf(updateSQL, "{", tagThread), "corrupt"},
		"missing copy":    {validContent, "DELETE FROM rocpd_memory_copy{uuid} WHERE size = 8", "corrupt"},
		"missing process": {validContent, fmt.Sprintf(deleteSQL, tagProcess), "corrupt"},
		"missing thread":  {validContent, fmt.Sprintf(deleteSQL, tagThread), "corrupt"},
		"missing counter": {validContent, fmt.Sprintf(deleteSQL, tagCounter), "corrupt"},
		"merged":          {validContent, "INSERT INTO rocpd_metadata{uuid} (tag, value) VALUES ('guid', 'x')", "several recordings"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "run.db")
			testbed.RequireNoError(t, os.WriteFile(path, test.data, 0o600))
			if test.sql != "" {
				executeSQL(t, path, test.sql)
			}
			requireError(t, Replay(path, event.Tee()), test.expected)
		})
	}
}

func TestReplayStopsOnConsumerError(t *testing.T) {
	path, _ := writeRecording(t, 1, 20)
	batchCount := 0
	err := Replay(path, event.ConsumerFunc(func(*event.Batch) error {
		batchCount++
		return io.ErrShortWrite
	}))
	if err == nil || err.Error() != io.ErrShortWrite.Error() || batchCount != 1 {
		t.Errorf("Replay returned %v after %d batches, expected %v after 1", err, batchCount, io.ErrShortWrite)
	}
}

func TestReplayIgnoresViewerModifications(t *testing.T) {
	path, writtenEvents := writeRecording(t, 2, 20)
	conn, err := sqlite3.OpenFlags(path, 0)
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, errors.Join(conn.Exec("PRAGMA journal_mode = WAL; CREATE TABLE roc_optiq_cache (id)"), conn.Close()))
	executeSQL(t, path, `CREATE INDEX by_call ON rocpd_event{uuid} (stack_id, parent_stack_id);
		INSERT INTO rocpd_metadata{uuid} (tag, value) VALUES ('roctap_of_a_later_release', '?')`)
	originalFiles := readDirectory(t, path)
	requireSameStream(t, writtenEvents, replayChecked(t, path))
	if !maps.Equal(originalFiles, readDirectory(t, path)) {
		t.Error("Replay modified the files, expected no change")
	}
}

func TestReplayAfterCacheOverflow(t *testing.T) {
	writer, path := createWriter(t)
	generator := startCopyGenerator(t, writer, false)
	var writtenEvents eventtest.Collector
	for len(writtenEvents.Calls) <= cacheSize {
		batch := generator.generateBatch()
		for i := range batch.Calls {
			batch.Calls[i].Status = int32(len(writtenEvents.Calls)+i) % (cacheSize + 9)
		}
		testbed.RequireNoError(t, event.Tee(writer, &writtenEvents).Consume(batch))
	}
	testbed.RequireNoError(t, writer.Close())
	if entryCount := len(writer.commonColumns); entryCount > cacheSize {
		t.Errorf("the cache has %d entries, expected at most %d", entryCount, cacheSize)
	}
	if calls := replayChecked(t, path).Calls; !slices.Equal(writtenEvents.Calls, calls) {
		t.Errorf("the replayed calls differ (-expected +actual):\n%s", cmp.Diff(writtenEvents.Calls, calls))
	}
}

func readGzipFile(t testing.TB, path string) []byte {
	t.Helper()
	compressed, err := os.ReadFile(path)
	testbed.RequireNoError(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	testbed.RequireNoError(t, err)
	content, err := io.ReadAll(reader)
	testbed.RequireNoError(t, err)
	return content
}

// extractDatabase decompresses the file at gzipPath into a temporary directory, and returns the path of the result.
func extractDatabase(t testing.TB, gzipPath string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.db")
	testbed.RequireNoError(t, os.WriteFile(path, readGzipFile(t, gzipPath), 0o600))
	return path
}

// The databases are never regenerated: format1 has a generated stream, and format1-recorded is roctap's recording of a workload
// with batch copies. The JSON files are the streams that the release that wrote them replayed.
func TestReplayReadsFormatVersion1(t *testing.T) {
	for _, prefix := range []string{"testdata/format1", "testdata/format1-recorded"} {
		var expected eventtest.Collector
		testbed.RequireNoError(t, json.Unmarshal(readGzipFile(t, prefix+".json.gz"), &expected))
		requireSameStream(t, &expected, replayChecked(t, extractDatabase(t, prefix+".db.gz")))
	}
}

func FuzzParseRegionDetails(f *testing.F) {
	for _, seed := range []string{"[1,2]", "[1,0,null,18446744073709551615]", "[1,2,3,4,5,6,7,8]", "[1,", "[nul]", "[1]x"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var actual, expected regionDetails
		var numbers []*uint64
		if !actual.parse(text) || json.Unmarshal(text, &numbers) != nil {
			return
		}
		for i, number := range numbers {
			if number != nil && i < len(expected) {
				expected[i] = event.Known(*number)
			}
		}
		if actual != expected {
			t.Errorf("parse(%q) returned %v, expected %v", text, actual, expected)
		}
	})
}
