package symbols

import (
	"regexp"
	"strings"
	"unicode"
)

const (
	maxSymbolLength = 16 << 10
	maxNameBits     = 9
	maxNameLength   = 1 << maxNameBits
)

// cloneSuffixPattern matches the suffixes that compilers append to the names of a function's split parts and specialized
// clones.
var cloneSuffixPattern = regexp.MustCompile(`(\.(cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq|specialized|\d+))+$`)

// formatDisplayName converts symbol to the short name shared by all clones and template instances of its function.
func formatDisplayName(symbol string) string {
	name, ok := demangleSymbol(symbol)
	if !ok {
		name = symbol
	}
	name = name[:min(len(name), maxNameLength)]
	if suffix := cloneSuffixPattern.FindStringIndex(name); suffix != nil && suffix[0] > 0 {
		name = name[:suffix[0]]
	}
	return sanitizeText(name)
}

// sanitizeText replaces non-printable characters and invalid UTF-8 in text with U+FFFD.
func sanitizeText(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
