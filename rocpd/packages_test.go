package rocpd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// mergeDatabases copies the tables of sourcePaths into a new file at path, behind views that are their unions. That is the
// layout of `rocpd merge`.
func mergeDatabases(t *testing.T, path string, sourcePaths ...string) {
	t.Helper()
	conn, err := sqlite3.OpenFlags(path, sqlite3.OPEN_READWRITE|sqlite3.OPEN_CREATE)
	testbed.RequireNoError(t, err)
	db, selectsByView := newDatabase(conn), map[string][]string{}
	for index, sourcePath := range sourcePaths {
		schema := fmt.Sprint("source", index)
		db.exec("ATTACH ? AS "+schema, sourcePath)
		suffix := db.queryText("SELECT value FROM " + schema + ".rocpd_metadata WHERE tag = 'uuid'")
		for table := range strings.FieldsSeq(db.queryText("SELECT group_concat(name, ' ') FROM " + schema + ".sqlite_schema WHERE type = 'table' AND name LIKE 'rocpd%'")) {
			db.exec(fmt.Sprintf("CREATE TABLE main.%[1]s AS SELECT * FROM %[2]s.%[1]s", table, schema))
			view := strings.TrimSuffix(table, suffix)
			selectsByView[view] = append(selectsByView[view], "SELECT * FROM "+table)
		}
	}
	for view, selects := range selectsByView {
		db.exec("CREATE VIEW main." + view + " AS " + strings.Join(selects, " UNION ALL "))
	}
	db.closeStatements()
	testbed.RequireNoError(t, errors.Join(db.err, conn.Close()))
}

func TestListRecordingsSplitsMergedFile(t *testing.T) {
	roctapPath, writtenEvents := writeRecording(t, 2, 10)
	foreignPath, mergedPath := writeForeignFile(t, ""), filepath.Join(t.TempDir(), "merged#1.db")
	mergeDatabases(t, mergedPath, roctapPath, foreignPath)
	originalFiles := readDirectory(t, mergedPath)

	paths, err := ListRecordings(mergedPath)
	if err != nil || len(paths) != 2 {
		t.Fatalf("ListRecordings returned %q and error %v, expected 2 paths", paths, err)
	}
	requireSameStream(t, writtenEvents, replayChecked(t, paths[0]))
	requireSameStream(t, replayChecked(t, foreignPath), replayChecked(t, paths[1]))
	requireError(t, Replay(mergedPath, event.Tee()), "several recordings")
	requireError(t, Replay(mergedPath+"#y", event.Tee()), `no recording "y"`)
	assertEqual(t, "the files after the replay", readDirectory(t, mergedPath), originalFiles)
}

func TestListRecordingsExpandsPackage(t *testing.T) {
	const indexPrefix = "rocprofiler-sdk:\n  rocpd:\n    path: .\n    files:"
	for _, test := range []struct {
		index, argument string
		expectedNames   []string
		expectedError   string
	}{
		{expectedNames: []string{"a.db", "b.db"}},
		{index: indexPrefix + "\n    - b.db\n    - missing.db\n", expectedNames: []string{"b.db", "missing.db"}},
		{index: indexPrefix + " 'a*.db'\n", argument: indexName, expectedNames: []string{"a.db"}},
		{index: indexPrefix + " []\n", expectedError: "has no database"},
		{index: "[", expectedError: "parse index.yaml"},
	} {
		directory := filepath.Join(t.TempDir(), "run[1].rpdb")
		testbed.RequireNoError(t, os.Mkdir(directory, 0o700))
		for name, content := range map[string]string{"a.db": "a", "b.db": "b", indexName: test.index} {
			if content != "" {
				testbed.RequireNoError(t, os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600))
			}
		}
		paths, err := ListRecordings(directory + "/" + test.argument)
		if test.expectedError != "" {
			requireError(t, err, test.expectedError)
		}
		var expectedPaths []string
		for _, name := range test.expectedNames {
			expectedPaths = append(expectedPaths, filepath.Join(directory, name))
		}
		if !slices.Equal(paths, expectedPaths) {
			t.Errorf("ListRecordings with the index %q returned %q and error %v, expected %q", test.index, paths, err, expectedPaths)
		}
	}
}
