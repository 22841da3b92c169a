package main

import (
	"strings"
	"testing"
	"time"
)

func TestPlaceholdersExpandInOutputName(t *testing.T) {
	withoutJob := placeholders{"{host}": "n7", "{pid}": "42", "{job}": "", "{rank}": ""}
	withJob := placeholders{"{host}": "n7", "{pid}": "42", "{job}": "4711", "{rank}": "0"}
	now := time.Date(2027, 1, 2, 15, 4, 5, 0, time.UTC)
	for _, c := range []struct {
		values                      placeholders
		name, expected, expectedErr string
	}{
		{withoutJob, withoutJob.formatDefaultName(now), "roctap-20270102-150405", ""},
		{withJob, withJob.formatDefaultName(now), "roctap-20270102-150405-job4711-rank0-n7-42", ""},
		{withJob, "{job}/{HOST}.{rank}-{}100%", "4711/n7.0-{}100%", ""},
		{withoutJob, "run-{rank}", "", "{rank} has no value"},
		{withJob, "run-{node}", "", "unknown placeholder {node}"},
	} {
		got, err := c.values.expand(c.name)
		if c.expectedErr == "" && (err != nil || got != c.expected) || c.expectedErr != "" && (err == nil || !strings.Contains(err.Error(), c.expectedErr)) {
			t.Errorf("expand(%q) returned %q, %v; expected %q%s", c.name, got, err, c.expected, c.expectedErr)
		}
	}
}
