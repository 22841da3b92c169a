package symbols

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

const (
	// maxMangledLength is the number of leading bytes of a symbol that are demangled. A function's name precedes its
	// parameters.
	maxMangledLength = 4096
	// maxReferences is the maximum number of C++ back-references that are expanded. Each can double the demangler's
	// work, so a symbol of 200 bytes could otherwise take seconds and gigabytes.
	maxReferences = 6
)

var (
	anyReferencePattern     = regexp.MustCompile(`S[0-9A-Z]*_|TL?[0-9]*_`)
	shortReferencePattern   = regexp.MustCompile(`S[0-9A-Z]{0,2}_|T[0-9]{0,2}_`)
	maskedTextPattern       = regexp.MustCompile("1[\x01\x02]|2[\x01\x02].|3[\x01\x02]..|\x03")
	maskedReferencePattern  = regexp.MustCompile("[\x01\x02][0-9A-Z]*")
	lambdaParametersPattern = regexp.MustCompile(`\{lambda[^#{]*#`)
	rustArgumentsPattern    = regexp.MustCompile(`(\w)(::)?<[^<>]*>`)
)

// demangleSymbol returns the demangled C++ or Rust name of symbol, without parameters or template arguments.
func demangleSymbol(symbol string) (name string, ok bool) {
	defer func() { ok = recover() == nil && ok }()
	if !strings.HasPrefix(symbol, "_Z") && !strings.HasPrefix(symbol, "_R") {
		return "", false
	}
	symbol = symbol[:min(len(symbol), maxMangledLength)]
	isRust := symbol[1] == 'R' || strings.Contains(symbol, "$LT$")
	isMasked := symbol[1] == 'Z' && len(anyReferencePattern.FindAllStringIndex(symbol, maxReferences+1)) > maxReferences
	if isMasked {
		symbol = maskReferences(symbol)
	}
	name, err := demangle.ToString(symbol, demangle.NoParams, demangle.NoEnclosingParams, demangle.NoTemplateParams,
		demangle.NoABITags, demangle.MaxLength(maxNameBits+1))
	if isMasked {
		name = unmaskReferences(name)
	}
	for previousName := ""; isRust && name != previousName; {
		previousName, name = name, rustArgumentsPattern.ReplaceAllString(name, "$1")
	}
	return lambdaParametersPattern.ReplaceAllString(name, "{lambda#"), err == nil && name != ""
}

// maskReferences replaces each back-reference in symbol with an identifier, which is valid wherever a reference is.
// Nearly all references are in template arguments and parameters, which are not displayed. The length is preserved,
// because a match may be part of a length-prefixed identifier.
func maskReferences(symbol string) string {
	symbol = shortReferencePattern.ReplaceAllStringFunc(symbol, func(reference string) string {
		length := len(reference) - 1
		return strconv.Itoa(length) + string(rune(reference[0]-'S'+1)) + reference[1:length]
	})
	// Outside an identifier, this replacement makes the symbol invalid.
	return anyReferencePattern.ReplaceAllStringFunc(symbol, func(reference string) string {
		return strings.TrimSuffix(reference, "_") + "\x03"
	})
}

// unmaskReferences restores the identifiers in name that [maskReferences] changed, and replaces each unexpanded
// reference with a question mark.
func unmaskReferences(name string) string {
	name = maskedTextPattern.ReplaceAllStringFunc(name, func(maskedMatch string) string {
		if len(maskedMatch) == 1 {
			return "_"
		}
		return string(rune(maskedMatch[1]-1+'S')) + maskedMatch[2:] + "_"
	})
	return maskedReferencePattern.ReplaceAllString(name, "?")
}
