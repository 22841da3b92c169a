package textfmt

import (
	"errors"
	"fmt"
	"regexp"
)

// ErrAmbiguous is the error for a number that contains a separator other than a decimal point.
var ErrAmbiguous = errors.New("ambiguous number")

var (
	commaPattern = regexp.MustCompile(`\d,|,\d`)
	spacePattern = regexp.MustCompile(`[\d.][\s\pZ]+[\d.]`)
)

// CheckSeparators fails if a number in text contains a comma or white space. Parsers that drop those read 3,4 as 34.
func CheckSeparators(text string) error {
	switch {
	case commaPattern.MatchString(text):
		return fmt.Errorf("%w: replace the comma with a decimal point, or omit it", ErrAmbiguous)
	case spacePattern.MatchString(text):
		return fmt.Errorf("%w: remove the space between the digits, or add a unit", ErrAmbiguous)
	}
	return nil
}
