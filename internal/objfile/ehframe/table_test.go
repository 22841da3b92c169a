package ehframe

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/testbed"
)

const libcPath = "/lib/x86_64-linux-gnu/libc.so.6"

func buildRulesLibrary(t testing.TB, flags ...string) string {
	library := filepath.Join(t.TempDir(), "rules.so")
	testbed.RunCommand(t, "gcc", append(flags, "-shared", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro", "-o", library, "testdata/rules.s")...)
	return library
}

func loadTable(t testing.TB, path string) *Table {
	handle := testbed.Must(os.Open(path))
	t.Cleanup(func() { handle.Close() })
	return testbed.Must(New(testbed.Must(elffile.New(handle))))
}

func TestRowForHandwrittenRules(t *testing.T) {
	for _, linkerFlag := range []string{"-Wl,--eh-frame-hdr", "-Wl,--no-eh-frame-hdr"} {
		table := loadTable(t, buildRulesLibrary(t, linkerFlag))
		newSPRule := func(offset int32) Rule { return Rule{Kind: Computed, Base: RSP, Offset: offset} }
		for _, test := range []struct {
			label    string
			offset   uint64
			cfa, rbx Rule
		}{
			{"plt", 26, newSPRule(8), Rule{}},
			{"plt", 27, newSPRule(16), Rule{}},
			{"realigned", 0, Rule{Kind: Saved, Base: RBP, Offset: -8}, Rule{Kind: Saved, Base: RBP, Offset: -16}},
			{"indirect", 0, Rule{Kind: Saved, Base: RSP, Offset: 40, Addend: 8}, Rule{Kind: Computed, Base: 9}},
			{"unsupported", 0, Rule{Kind: Unsupported}, Rule{}},
			{"popped", 0, newSPRule(8), Rule{Kind: Saved, Base: CFA, Offset: -16, IsRestored: true}},
			{"red_zone", 0, newSPRule(8), Rule{Kind: Saved, Base: CFA, Offset: -16}},
			{"red_zone", 1, Rule{}, Rule{}}, // past the last function
		} {
			label, _ := table.File().LookupExport(test.label)
			if row, _ := table.FindRow(label.Address + test.offset); row.CFA != test.cfa || row.Registers[RBX] != test.rbx {
				t.Errorf("%s: expected the rules of %+v, got the CFA rule %+v and the RBX rule %+v", linkerFlag, test, row.CFA, row.Registers[RBX])
			}
		}
	}
}

func TestRowsMatchReadelf(t *testing.T) {
	registerNames := strings.Fields("rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 ra")
	// matchesReadelfRule reports whether rule matches readelfRule. readelf does not print the contents of an expression, so
	// that matches any computed, saved or unsupported rule.
	matchesReadelfRule := func(rule Rule, readelfRule string) bool {
		switch {
		case readelfRule == "exp" || readelfRule == "vexp":
			return rule.Kind >= Computed
		case rule.Kind == Unchanged || rule.Kind == Undefined:
			return readelfRule == "u" || readelfRule == "s"
		case rule.Base == CFA:
			return readelfRule == fmt.Sprintf("%s%+d", map[RuleKind]string{Saved: "c", Computed: "v"}[rule.Kind], rule.Offset)
		}
		return readelfRule == fmt.Sprintf("%s%+d", registerNames[rule.Base], rule.Offset) || readelfRule == fmt.Sprintf("r%d", rule.Base)
	}
	// ldconfig is statically linked.
	for _, path := range []string{libcPath, "/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libstdc++.so.6", "/sbin/ldconfig"} {
		table, rowCount := loadTable(t, path), 0
		var columns []string
		var start, end uint64
		for line := range strings.Lines(testbed.RunCommand(t, "readelf", "--debug-dump=frames-interp,no-follow-links", path)) {
			cells := slices.DeleteFunc(strings.Fields(line), func(cell string) bool { return cell[0] == '(' })
			switch {
			case len(cells) < 3 || strings.Contains(line, " CIE"):
				start, end = 0, 0
			case strings.Contains(line, " FDE "):
				testbed.Must(fmt.Sscanf(cells[5], "pc=%x..%x", &start, &end))
				if gotStart, gotEnd, _ := table.FindFunction(end - 1); start < end && (gotStart != start || gotEnd != end) {
					t.Fatalf("%s: function %#x..%#x, expected %s", path, gotStart, gotEnd, line)
				}
			case cells[0] == "LOC":
				columns = cells
			case start < end && testbed.Must(strconv.ParseUint(cells[0], 16, 64)) < end:
				rowCount++
				row, ok := table.FindRow(testbed.Must(strconv.ParseUint(cells[0], 16, 64)))
				ok = ok && matchesReadelfRule(row.CFA, cells[1])
				for i, column := range columns {
					if r := slices.Index(registerNames, column); r >= 0 {
						ok = ok && matchesReadelfRule(row.Registers[r], cells[i])
					}
				}
				if !ok {
					t.Fatalf("%s: got %+v, expected\n%v\n%s", path, row, columns, line)
				}
			}
		}
		if t.Logf("%s: %d rows", path, rowCount); rowCount < 1000 {
			t.Errorf("%s: compared %d rows, expected at least 1000", path, rowCount)
		}
	}
}

func FuzzTable(f *testing.F) {
	f.Add(testbed.Must(os.ReadFile(buildRulesLibrary(f))))
	f.Add(testbed.Must(os.ReadFile(buildRulesLibrary(f, "-Wl,--no-eh-frame-hdr"))))
	f.Fuzz(func(t *testing.T, image []byte) {
		file, err := elffile.New(bytes.NewReader(image))
		if err != nil {
			return
		}
		table, err := New(file)
		if err != nil {
			return
		}
		pltSymbol, _ := file.LookupExport("plt")
		for address := pltSymbol.Address + 30; address < pltSymbol.Address+46; address++ {
			row, _ := table.FindRow(address)
			for _, rule := range append(row.Registers[:], row.CFA) {
				if rule.Base > CFA || rule.Base == ReturnAddress {
					t.Errorf("rule %+v has an invalid base register", rule)
				}
			}
		}
	})
}

func BenchmarkRow(b *testing.B) {
	table := loadTable(b, libcPath)
	function, _ := table.File().LookupExport("malloc")
	b.ReportAllocs()
	for b.Loop() {
		table.FindRow(function.Address + function.Size/2)
	}
}
