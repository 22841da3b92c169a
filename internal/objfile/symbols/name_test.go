package symbols

import (
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func newDisplayNameCases() map[string]string {
	return map[string]string{
		"main":                                   "main",
		"copy.part.0.isra.0.cold":                "copy",
		"helper.llvm.123456789":                  "helper",
		"main.coldStart":                         "main.coldStart",
		"_ZN2at6native5copy_ERi.cold":            "at::native::copy_",
		"_ZNSt6vectorIiSaIiEE9push_backERKi":     "std::vector::push_back",
		"_ZZ3runiENKUlvE_clEv":                   "run()::{lambda#1}::operator()",
		"_Z4nameB5cxx11v":                        "name",
		"_ZN4core3fmt5write17h0123456789abcdefE": "core::fmt::write",
		"_RNvNtCs1234_7mycrate3foo3bar":          "mycrate::foo::bar",
		"_RINvCs1234_7mycrate3barlE":             "mycrate::bar",
		"_ZN4core3ptr29drop_in_place$LT$u8$C$u16$GT$17h0123456789abcdefE": "core::ptr::drop_in_place",
		"_Zbroken":                           "_Zbroken",
		"clear\x1b[2J\xff":                   "clear\ufffd[2J\ufffd",
		strings.Repeat("x", 2*maxNameLength): strings.Repeat("x", maxNameLength),
	}
}

func TestDisplayNameNormalizesSymbols(t *testing.T) {
	for symbol, expected := range newDisplayNameCases() {
		if got := formatDisplayName(symbol); got != expected {
			t.Errorf("%q: got %q, expected %q", symbol, got, expected)
		}
	}
}

func FuzzDisplayName(f *testing.F) {
	for symbol := range newDisplayNameCases() {
		f.Add(symbol)
	}
	f.Fuzz(func(t *testing.T, symbol string) {
		name := formatDisplayName(symbol)
		if (name == "") != (symbol == "") || !utf8.ValidString(name) || utf8.RuneCountInString(name) > maxNameLength {
			t.Errorf("symbol %q has the invalid display name %q", symbol, name)
		}
	})
}

func TestDisplayNameLimitsBackReferences(t *testing.T) {
	// Each function type references the previous one twice, so the expansion has 2^30 nodes.
	var nestedTypes string
	for i := range int64(30) {
		reference := "S" + strings.ToUpper(strconv.FormatInt(i, 36)) + "_"
		nestedTypes += "F" + reference + reference + "E"
	}
	for symbol, expected := range map[string]string{
		"_ZZ1fIiEvT_" + nestedTypes + "E1x":                          "f()::x",
		"_ZN11TORCH_FAST_IPi" + nestedTypes + "E12IS_SHARED_T_Ev":    "TORCH_FAST_::IS_SHARED_T_",
		"_ZZ1fIiEvT_" + nestedTypes + "ENKUlS1_S2_E0_clES1_S2_.cold": "f()::{lambda#2}::operator()",
	} {
		if got := formatDisplayName(symbol); got != expected {
			t.Errorf("%q: got %q, expected %q", symbol, got, expected)
		}
	}
}
