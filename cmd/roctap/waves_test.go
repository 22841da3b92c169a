package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/waves"
)

func TestWavesWritesAllOutputsOrNone(t *testing.T) {
	dispatch, err := filepath.Abs("../../internal/waves/testdata/ui_output_agent_1_dispatch_1")
	if t.Chdir(t.TempDir()); err != nil || os.Symlink(dispatch, "in") != nil {
		t.Fatal("cannot create a symlink to the dispatch directory", err)
	}
	stdout, _, err := runLine("waves in/ --se 0 --se 2 --simd 1-3 --json -o new/out/ --perfetto new/out/trace")
	var summary waves.Summary
	if err != nil || json.Unmarshal([]byte(stdout), &summary) != nil || summary.WaveCount != 2 {
		t.Fatalf("waves: error %v; expected a summary of 2 waves, got:\n%s", err, stdout)
	}
	if got := listFileNames("new/out"); !slices.Equal(got, []string{"trace", "wstates1.json", "wstates2.json", "wstates3.json", "wstates4.json"}) {
		t.Errorf("the output directory contains %q, expected the trace and four state files", got)
	}

	os.Remove("new/out/wstates1.json")
	originalNames := listFileNames("new/out")
	if _, _, err := runLine("waves in -o new/out"); err == nil || !strings.Contains(err.Error(), "wstates2.json exists") {
		t.Errorf("waves returned %v, expected an error about the existing file", err)
	}
	if got := listFileNames("new/out"); !slices.Equal(got, originalNames) {
		t.Errorf("after a failed run the output directory contains %q, expected no change", got)
	}
}
