package main

import (
	"strings"
	"testing"
)

func TestDuplicateRecordingIsRejected(t *testing.T) {
	t.Chdir(t.TempDir())
	writeUploads(t, ".", 0, 100)
	for _, flags := range []string{"-o copy.db", "--to 40ms -o head.db", "--from 40ms -o tail.db"} {
		if _, _, err := runLine("export rank0.db " + flags); err != nil {
			t.Fatal(err)
		}
	}
	for _, line := range []string{
		"report rank0.db copy.db", "report tail.db rank0.db", "export rank0.db head.db -o out.csv", "export rank0.db copy.db -o out.pb.gz",
		"export rank0.db copy.db -o out.pftrace", "export rank0.db copy.db -o out.html", "export rank0.db copy.db -o out.db",
	} {
		if _, _, err := runLine(line); err == nil || !strings.Contains(err.Error(), "process 1000, which would count twice") {
			t.Errorf("roctap %s returned %v, expected an error about a duplicate process", line, err)
		}
	}
	if got := runJSONReport(t, "tail.db", "head.db").Total.Copies; got != 100 {
		t.Errorf("the two parts have %d copies, expected 100", got)
	}
}
