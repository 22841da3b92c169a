package main

import (
	"runtime/debug"
	"testing"
)

func TestDefaultGCPercentRespectsGOGC(t *testing.T) {
	const userPercent = 300
	defer debug.SetGCPercent(debug.SetGCPercent(userPercent))
	for value, expected := range map[string]int{"": tracingGCPercent, "300": userPercent} {
		t.Setenv("GOGC", value)
		setDefaultGCPercent()
		if got := debug.SetGCPercent(userPercent); got != expected {
			t.Errorf("GOGC=%s: the GC percentage is %d, expected %d", value, got, expected)
		}
	}
}
