package textfmt

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// EscapeNonPrintable returns s with Go escape sequences in place of the characters that can move the cursor, or hide or reorder text:
// control characters, including newline and tab, format characters such as the bidi controls, and invalid UTF-8.
func EscapeNonPrintable(s string) string {
	if isPrintableASCII(s) || utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return s
	}
	var escaped strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		character := s[:size]
		if !strconv.IsGraphic(r) || !utf8.ValidString(character) {
			character = strings.Trim(strconv.Quote(character), `"`)
		}
		escaped.WriteString(character)
		s = s[size:]
	}
	return escaped.String()
}

// isPrintableASCII is a fast path: it is several times faster than a test of each rune.
func isPrintableASCII(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}
