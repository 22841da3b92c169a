package symbols

import (
	"strings"

	"github.com/ianlancetaylor/demangle"
)

const (
	// maxSignatureReferences is [maxReferences] for [FormatSignature]. It is higher, because template arguments consist
	// largely of references, and a process has far fewer kernels than functions.
	maxSignatureReferences = 14
	maxSignatureBits       = 12
)

// FormatSignature returns the printable, demangled name of the C++ symbol, with its template arguments and parameters, in at
// most 4,096 characters. If there are too many back-references to expand, each is a question mark. Any other symbol is its own
// name.
func FormatSignature(symbol string) string {
	name, isDemangled := demangleSignature(symbol)
	if !isDemangled {
		name = symbol
	}
	return sanitizeText(name[:min(len(name), 1<<maxSignatureBits)])
}

func demangleSignature(symbol string) (name string, isDemangled bool) {
	defer func() { isDemangled = recover() == nil && isDemangled }()
	if !strings.HasPrefix(symbol, "_Z") || len(symbol) > maxMangledLength {
		return demangleSymbol(symbol)
	}
	maskedSymbol := symbol
	if len(anyReferencePattern.FindAllStringIndex(symbol, maxSignatureReferences+1)) > maxSignatureReferences {
		maskedSymbol = maskReferences(symbol)
	}
	name, err := demangle.ToString(maskedSymbol, demangle.NoRust, demangle.MaxLength(maxSignatureBits))
	if err != nil {
		return demangleSymbol(symbol)
	}
	if maskedSymbol != symbol {
		name = unmaskReferences(name)
	}
	return name, true
}
