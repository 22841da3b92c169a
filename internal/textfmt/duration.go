package textfmt

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

// durationUnitPattern matches the name of a unit and captures its first letter, which is the unit's symbol.
var durationUnitPattern = regexp.MustCompile(`(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r)s?`)

// ParseDuration parses text like [time.ParseDuration], but also accepts upper case, spaces, and unit names such as "min".
// A number without a unit is in seconds.
func ParseDuration(text string) (time.Duration, error) {
	if err := CheckSeparators(text); err != nil {
		return 0, err
	}
	text = strings.ToLower(strings.Join(strings.Fields(text), ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	return time.ParseDuration(durationUnitPattern.ReplaceAllString(text, "$1$2$3"))
}
