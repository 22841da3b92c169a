package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
)

// saveOutput runs the command line, writes its standard output to a temporary file called name, and returns the path.
func saveOutput(t *testing.T, name, line string) string {
	t.Helper()
	stdout, _, err := runLine(line)
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(stdout), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestManualListsEveryFlag(t *testing.T) {
	page := saveOutput(t, "roctap.1", "manual")
	testbed.RunCommand(t, "mandoc", "-Tlint", "-Werror", page)
	renderedPage := regexp.MustCompile(".\b").ReplaceAllString(testbed.RunCommand(t, "mandoc", "-Tascii", page), "")
	sections, commands := strings.Split(renderedPage, "\n   roctap ")[1:], listCommandNames(t)
	if len(sections) != len(commands) || !slices.Contains(listFlagNames(t, "record"), "--pid") {
		t.Fatalf("the man page has %d sections for %d commands, expected one each:\n%s", len(sections), len(commands), renderedPage)
	}
	for i, command := range commands {
		for _, word := range append(listFlagNames(t, command), command) {
			if !slices.Contains(strings.Fields(sections[i]), word) {
				t.Errorf("the section on %s does not contain %s", command, word)
			}
		}
	}
}
