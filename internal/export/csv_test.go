package export

import (
	"bytes"
	"encoding/csv"
	"flag"
	"io"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/testbed"
)

var updateFlag = flag.Bool("update", false, "rewrite the golden files")

func newCopyCSV(w io.Writer, _ timebase.Files) Exporter { return NewCSV(w, ListCSVTables()[0]) }

// assertMatchesGoldenFile compares actual with the file at goldenPath, which it first rewrites under -update.
func assertMatchesGoldenFile(t *testing.T, goldenPath string, actual []byte) {
	t.Helper()
	if *updateFlag {
		testbed.RequireNoError(t, os.WriteFile(goldenPath, actual, 0o644))
	}
	expected, err := os.ReadFile(goldenPath)
	testbed.RequireNoError(t, err)
	if diff := cmp.Diff(string(expected), string(actual)); diff != "" {
		t.Errorf("the export differs from %s (-expected +actual):\n%s", goldenPath, diff)
	}
}

func TestCSVOfTwoNodes(t *testing.T) {
	assertMatchesGoldenFile(t, "testdata/two-nodes.csv", exportToBytes(t, newCopyCSV, recordTwoNodes(t)...))
}

func TestCSVHasEveryCopyOnce(t *testing.T) {
	path, live := recordGeneratedStream(t, 1)
	rows, err := csv.NewReader(bytes.NewReader(exportToBytes(t, newCopyCSV, path))).ReadAll()
	testbed.RequireNoError(t, err)
	if actual, expected := len(rows)-1, len(live.Copies()); actual != expected || expected == 0 {
		t.Errorf("the CSV has %d rows, expected one for each of %d copies", actual, expected)
	}
}

func TestEscapeCellNeutralizesFormulas(t *testing.T) {
	for text, expected := range map[string]string{
		"python3": "python3", "a-b=c": "a-b=c", "": "",
		"=cmd()": "'=cmd()", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "  =1": "'  =1",
		"\t=1": `\t=1`, "\r=1": `\r=1`, `a;=1;"-2`: `a;'=1;'"-2`,
	} {
		if actual := escapeCell(text); actual != expected {
			t.Errorf("escapeCell(%q) = %q, expected %q", text, actual, expected)
		}
	}
}
