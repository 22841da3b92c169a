package main

import (
	"io"
	"strings"
	"testing"
)

func TestVersionWorksAsCommandAndFlag(t *testing.T) {
	for _, argument := range []string{"version", "--version"} {
		var stdout strings.Builder
		if err := run([]string{argument}, &stdout, io.Discard); err != nil || !strings.Contains(stdout.String(), ", commit ") {
			t.Errorf("roctap %s printed %q with error %v, expected the version and the commit", argument, &stdout, err)
		}
	}
}
