package text

import (
	"regexp"
	"unicode/utf8"
)

func measureWidth(content string) int { return utf8.RuneCountInString(content) }

// moduleSuffixPattern matches the name of a module after a function, as opposed to a file and a line.
var moduleSuffixPattern = regexp.MustCompile(` \([^():]+\)$`)

// parametersPattern matches the parameters of a demangled function.
var parametersPattern = regexp.MustCompile(`(\S)\(.*?\)( const)?( \([^()]+:\d+\))?$`)

// shortenName shortens content, which may end with a function and its location, to maxWidth. It removes the module's name and then the
// parameters before it elides any part of the function's name.
func shortenName(content string, maxWidth int) string {
	if measureWidth(content) > maxWidth {
		content = moduleSuffixPattern.ReplaceAllString(content, "")
	}
	if measureWidth(content) > maxWidth {
		content = parametersPattern.ReplaceAllString(content, "$1$3")
	}
	return elideMiddle(content, maxWidth)
}

// elideMiddle shortens content to maxWidth. It keeps both ends, since a name starts with its scope and ends with its line number.
func elideMiddle(content string, maxWidth int) string {
	runes := []rune(content)
	if len(runes) <= maxWidth {
		return content
	}
	prefixLength := (maxWidth - 1) / 2
	return string(runes[:prefixLength]) + "…" + string(runes[len(runes)-(maxWidth-1-prefixLength):])
}
