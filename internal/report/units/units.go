// Package units formats the quantities of a report: counts, sizes, rates, durations and percentages.
package units

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// FormatCount formats n with thousands separators.
func FormatCount(n uint64) string { return humanize.Comma(int64(n)) }

// FormatPlural formats n followed by noun, in the plural unless n is 1. noun must be regular for [english.PluralWord].
func FormatPlural[T int | uint64](n T, noun string) string { return english.Plural(int(n), noun, "") }

// FormatSignificant formats value with three significant digits, or with all digits of a longer integer part.
func FormatSignificant(value float64) string {
	if value >= 99.95 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

// formatScaled formats value, which is in the unit of the first suffix. The unit of each further suffix is base times larger.
func formatScaled(value, base float64, suffixes ...string) string {
	for len(suffixes) > 1 && value >= base-0.5 {
		value, suffixes = value/base, suffixes[1:]
	}
	return FormatSignificant(value) + suffixes[0]
}

// FormatBytes formats bytes with a binary prefix, such as "4 MiB".
func FormatBytes(bytes uint64) string {
	return formatScaled(float64(bytes), 1024, " B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB")
}

// FormatByteRate formats bytesPerSecond with a decimal prefix, such as "32 GB/s".
func FormatByteRate(bytesPerSecond float64) string {
	return formatScaled(bytesPerSecond, 1000, " B/s", " kB/s", " MB/s", " GB/s", " TB/s")
}

// FormatRate formats perSecond with a decimal prefix and no unit, such as "2.58k".
func FormatRate(perSecond float64) string { return formatScaled(perSecond, 1000, "", "k", "M", "G") }

// FormatDuration formats d with three significant digits, or in whole seconds from ten minutes.
func FormatDuration(d time.Duration) string {
	if d >= 10*time.Minute {
		return d.Round(time.Second).String()
	}
	return formatScaled(float64(d), 1000, " ns", " µs", " ms", " s")
}

// FormatPercent formats share, a fraction of 1, as a percentage. A positive share is never rounded to zero.
func FormatPercent(share float64) string {
	if 0 < share && share < 0.0095 {
		return strings.Replace(fmt.Sprintf("%.1f%%", 100*share), "0.0%", "<0.1%", 1)
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}
