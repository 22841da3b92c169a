package textfmt

import (
	"testing"
	"time"
)

func TestParseDurationAcceptsUnitVariants(t *testing.T) {
	for text, expected := range map[string]time.Duration{
		"90": 90 * time.Second, "1.5": 1500 * time.Millisecond, " 90 S\r": 90 * time.Second,
		"1m30s": 90 * time.Second, "1 min 30 sec": 90 * time.Second, "250ms": 250 * time.Millisecond,
	} {
		if got, err := ParseDuration(text); got != expected || err != nil {
			t.Errorf("ParseDuration(%q) = %v, %v; expected %v", text, got, err, expected)
		}
	}
	for _, text := range []string{"", "soon", "1,5", "NaN", "1e30"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("ParseDuration(%q) = %v; expected an error", text, got)
		}
	}
}
