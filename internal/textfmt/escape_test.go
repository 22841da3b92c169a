package textfmt

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEscapeNonPrintableReplacesControlCharacters(t *testing.T) {
	for text, expected := range map[string]string{
		"":                       "",
		`operator"" _kb(C:\) 训练`: `operator"" _kb(C:\) 训练`,
		"\x1b[2J\"é\"":           `\x1b[2J"é"`,
		"a\tb\r\n\x00\x7f":       `a\tb\r\n\x00\x7f`,
		"\u009b\u202e\u2066":     `\u009b\u202e\u2066`,
		"\xff\xc3\ufffd":         `\xff\xc3` + "\ufffd",
	} {
		if got := EscapeNonPrintable(text); got != expected {
			t.Errorf("EscapeNonPrintable(%q) = %q, expected %q", text, got, expected)
		}
	}
}

func FuzzEscapeNonPrintable(f *testing.F) {
	f.Add("a\x1b\xff\u202e")
	f.Fuzz(func(t *testing.T, text string) {
		got := EscapeNonPrintable(text)
		isTerminalControl := func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) }
		if !utf8.ValidString(got) || strings.ContainsFunc(got, isTerminalControl) || EscapeNonPrintable(got) != got {
			t.Errorf("EscapeNonPrintable(%q) = %q, expected fully escaped UTF-8", text, got)
		}
	})
}
