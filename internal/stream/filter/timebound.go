package filter

import (
	"errors"
	"math"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/textfmt"
)

// TimeBound is one bound of a time range, and a command-line flag value. Its zero value is unbounded.
type TimeBound struct {
	text     string
	offset   time.Duration // from the origin; unused if wallTime is set
	wallTime time.Time     // in year 0 for a time of day without a date
}

// Set parses text as a duration since the start (a number without a unit is seconds), a time of day, or a date and a time.
func (b *TimeBound) Set(text string) error {
	text = strings.Join(strings.Fields(text), " ")
	offset, offsetErr := textfmt.ParseDuration(text)
	if offsetErr == nil && offset >= 0 {
		*b = TimeBound{text: text, offset: offset}
		return nil
	}
	timestamp := strings.ToUpper(text)
	for _, dateLayout := range []string{"", "2006-01-02 ", "2006-01-02T"} {
		for _, clockLayout := range []string{"15:04:05", "15:04"} {
			for _, zoneLayout := range []string{"", "Z07:00", " Z07:00", " -0700", " UTC"} {
				location := time.Local
				if zoneLayout != "" {
					location = time.UTC
				}
				if wallTime, err := time.ParseInLocation(dateLayout+clockLayout+zoneLayout, timestamp, location); err == nil {
					*b = TimeBound{text: text, wallTime: wallTime}
					return nil
				}
			}
		}
	}
	if errors.Is(offsetErr, textfmt.ErrAmbiguous) && !strings.Contains(text, ":") {
		return offsetErr
	}
	return errors.New("expected a time since the start, such as 90, 1.5s or 2m30s, or a wall-clock time, such as 14:05:30 or 2026-01-02T14:05:30Z")
}

func (b *TimeBound) String() string { return b.text }

// Type returns the placeholder for the flag's value in usage text.
func (b *TimeBound) Type() string { return "TIME" }

func (b *TimeBound) isSet() bool { return b.text != "" }

// resolve returns the bound as a time on the clock of file.
func (b *TimeBound) resolve(file *timebase.File) (event.Time, error) {
	offset := b.offset
	if !b.wallTime.IsZero() {
		if file.WallOrigin.IsZero() {
			return 0, errors.New("the recording has no wall-clock time: specify --from and --to as times since its start")
		}
		offset = b.inferDate(file.WallOrigin).Sub(file.WallOrigin)
	}
	const maxOffset = math.MaxInt64 / 2 // prevents overflow in the addition
	return file.Origin.Add(min(max(offset, -maxOffset), maxOffset)), nil
}

// inferDate returns the wall-clock time of the bound. A time of day resolves to its first occurrence from one hour before
// origin, because a recording may span midnight.
func (b *TimeBound) inferDate(origin time.Time) time.Time {
	wallTime := b.wallTime
	if wallTime.Year() != 0 {
		return wallTime
	}
	earliest := origin.Add(-time.Hour).In(wallTime.Location())
	year, month, day := earliest.Date()
	wallTime = time.Date(year, month, day, wallTime.Hour(), wallTime.Minute(), wallTime.Second(), wallTime.Nanosecond(), wallTime.Location())
	if wallTime.Before(earliest) {
		return wallTime.AddDate(0, 0, 1)
	}
	return wallTime
}
