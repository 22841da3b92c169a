package main

import (
	"strings"
	"testing"
)

func TestOutputPrefixAppendsDefaultNameToDirectory(t *testing.T) {
	dir := t.TempDir()
	for output, expected := range map[string]string{
		"": "roctap-", dir: dir + "/roctap-", dir + "/": dir + "/roctap-", ".": "./roctap-", dir + "/run.db": dir + "/run", "run.pb.gz": "run",
	} {
		got, err := resolveOutputPrefix(output)
		if err != nil || !strings.HasPrefix(got, expected) || !strings.HasSuffix(expected, "-") && got != expected {
			t.Errorf("-o %q resolves to the prefix %q with error %v, expected the prefix in the table", output, got, err)
		}
	}
}
