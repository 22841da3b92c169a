package symbols

import (
	"strconv"
	"strings"
	"testing"
)

func TestFormatSignatureKeepsTemplateArgumentsAndParameters(t *testing.T) {
	for symbol, expected := range map[string]string{
		"_ZN5model4gemmIfLi128EEEvPT_S2_":                         "void model::gemm<float, 128>(float*, float*)",
		"triton_poi_fused_add_0":                                  "triton_poi_fused_add_0",
		"_Znot\x1bmangled":                                        "_Znot\ufffdmangled",
		"_Z1fPi" + strings.Repeat("S_", maxSignatureReferences+1): "f(int*" + strings.Repeat(", ?", maxSignatureReferences+1) + ")",
	} {
		if actual := FormatSignature(symbol); actual != expected {
			t.Errorf("FormatSignature(%q) = %q, expected %q", symbol, actual, expected)
		}
	}
}

func FuzzFormatSignature(f *testing.F) {
	// Each parameter is a pair of the previous one, which doubles the length of the name.
	symbol := "_Z1f1pIiiE"
	for level := range 30 {
		reference := "S" + strings.ToUpper(strconv.FormatInt(int64(level), 36)) + "_"
		symbol += "S_I" + reference + reference + "E"
		f.Add(symbol)
	}
	f.Fuzz(func(t *testing.T, symbol string) {
		if name := []rune(FormatSignature(symbol)); len(name) > 1<<maxSignatureBits {
			t.Errorf("FormatSignature(%q) has %d characters, expected at most %d", symbol, len(name), 1<<maxSignatureBits)
		}
	})
}
