package rocm

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/testbed"
)

// getArgumentMeanings returns the meaning of each argument, by its name in a prototype.
func getArgumentMeanings() map[string]string {
	meaningsByName := map[string]string{}
	for meaning, names := range map[string]string{
		"dst":          "dst dest dstArray dstDevice dstHost dst_image dst_memory dsts dev_ptr dev_ptrs ptr image pitchedDevPtr",
		"src":          "src srcArray srcDevice srcHost src_image src_memory srcs",
		"size":         "sizeBytes size sizes count ByteCount width height extent range",
		"structure":    "p pCopy opList",
		"batch":        "numOps",
		"kind":         "kind dir",
		"stream":       "stream",
		"agent":        "src_agent dst_agent",
		"dependencies": "num_dep_signals dep_signals",
		"signal":       "completion_signal",
		"engine":       "engine_id",
	} {
		for name := range strings.FieldsSeq(names) {
			meaningsByName[name] = meaning
		}
	}
	return meaningsByName
}

// parseExpectedArguments converts "dst=rdi kind=sp+8:32" to the argument locations for each meaning.
func parseExpectedArguments(function, arguments string) map[string][]string {
	expected := map[string][]string{}
	for argument := range strings.FieldsSeq(arguments) {
		name, location, _ := strings.Cut(argument, "=")
		location, bits, _ := strings.Cut(location, ":")
		meaning := getArgumentMeanings()[name]
		switch {
		case name == "symbol" && strings.Contains(function, "To"):
			meaning = "dst"
		case name == "symbol":
			meaning = "src"
		case name == "count" && strings.Contains(function, "Batch"):
			meaning = "batch"
		case name == "srcDevice" && bits != "", // an ordinal
			name == "range" && strings.Contains(function, "image"), // in pixels
			function == "hsa_amd_svm_prefetch_async" && meaning != "dst" && meaning != "size":
			meaning = ""
		}
		location, _, _ = strings.Cut(location, "[")
		if meaning == "structure" {
			expected["dst"], expected["src"], expected["size"] = []string{location}, []string{location}, []string{location}
		} else if meaning != "" {
			expected[meaning] = append(expected[meaning], location)
		}
	}
	return expected
}

// getSiteArguments returns the argument locations from which site reads each meaning.
func getSiteArguments(site *probe.Site) map[string][]string {
	layout, submission := &site.Copy, &site.Submission
	got := map[string][]string{}
	for meaning, operands := range map[string][]probe.Operand{
		"dst":          {layout.Dst.Pointer, layout.Dst.HostPointer, layout.Dst.Handle},
		"src":          {layout.Src.Pointer, layout.Src.HostPointer, layout.Src.Handle},
		"size":         layout.Factors[:],
		"batch":        {site.Batch.Count},
		"kind":         {site.DeclaredKind},
		"stream":       {site.Stream},
		"agent":        {submission.DstAgent, submission.SrcAgent},
		"dependencies": {submission.DependencyCount, submission.Dependencies},
		"signal":       {submission.Signal},
		"engine":       {submission.Engine},
	} {
		for _, operand := range operands {
			location := map[uint8]string{1: "rdx", 2: "rcx", 4: "rsi", 5: "rdi", 8: "r8", 9: "r9"}[operand.Base]
			if operand.Kind == probe.Direct || operand.Kind == probe.Indirect {
				got[meaning] = slices.Compact(append(got[meaning], cmp.Or(location, fmt.Sprint("sp+", operand.Offset))))
			}
		}
	}
	return got
}

func TestFunctionTableMatchesPrototypes(t *testing.T) {
	prototypeTable, err := os.ReadFile(testbed.RequireSharedPath(t, "reference/copy-symbols.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	functions, checkedCount := Functions(), 0
	for line := range strings.Lines(string(prototypeTable)) {
		columns := strings.Split(strings.TrimSpace(line), "\t")
		name, role, arguments := columns[1], event.Role(columns[6]), columns[7]
		if role != event.RoleCopy && role != event.RoleFill && role != event.RolePrefetch {
			continue
		}
		i := slices.IndexFunc(functions, func(f Function) bool { return f.Name == name })
		if i < 0 || functions[i].Role != role {
			t.Errorf("function %s is not in the table with the role %s", name, role)
			continue
		}
		if arguments == "unverified" || name == "hsa_amd_memory_async_batch_copy" { // package e2e tests these with stub libraries
			continue
		}
		var site probe.Site
		functions[i].setArgumentLayout(&site, 0, 6)
		expected, got := parseExpectedArguments(name, arguments), getSiteArguments(&site)
		switch {
		case strings.HasPrefix(name, "hipMemset3D"):
			expected["size"] = []string{"sp+40", "sp+48", "sp+56"} // the three fields of an extent
		case strings.HasSuffix(name, "_rect"):
			delete(got, "agent") // its one agent need not own either endpoint
		case strings.HasPrefix(arguments, "p=") && !strings.Contains(name, "Peer"):
			expected["kind"] = expected["size"] // in the same structure
		}
		if fmt.Sprint(got) != fmt.Sprint(expected) {
			t.Errorf("argument locations of %s(%s):\n     got %v\nexpected %v", name, arguments, got, expected)
		}
		checkedCount++
	}
	if checkedCount < 90 {
		t.Errorf("%d prototypes were checked, expected at least 90", checkedCount)
	}
}
