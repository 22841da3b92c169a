package main

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

// listCommandNames returns the commands that roctap --help lists, in order.
func listCommandNames(t *testing.T) []string { return findHelpMatches(t, "", `(?m)^  (\w+) `) }

// listFlagNames returns the long flags that the help of command lists.
func listFlagNames(t *testing.T, command string) []string {
	return findHelpMatches(t, command, `(?m)^  (?:-\w,|   ) (--[\w.-]+)`)
}

// findHelpMatches returns the first group of each match of pattern in the help of command.
func findHelpMatches(t *testing.T, command, pattern string) (groups []string) {
	t.Helper()
	help, _, err := runLine(command + " --help")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(help, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

func assertFitsTerminal(t *testing.T, text string) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if width := utf8.RuneCountInString(line); width > maxColumns {
			t.Errorf("%q has %d columns, expected at most %d", line, width, maxColumns)
		}
	}
}

func TestHelpIsAvailableForEveryCommand(t *testing.T) {
	for _, command := range append(listCommandNames(t), "") {
		for _, line := range []string{command + " --help", command + " -h", "help " + command} {
			stdout, _, err := runLine(line)
			if err != nil || !strings.HasPrefix(stdout, "Usage: roctap "+command) {
				t.Errorf("roctap %s printed %q with error %v, expected its usage", line, stdout, err)
			}
			assertFitsTerminal(t, stdout)
		}
	}
}

func TestHelpFlagIsParsedAfterTrailingPIDs(t *testing.T) {
	if stdout, _, err := runLine("record -p 4194305 4194306 --help"); err != nil || !strings.HasPrefix(stdout, "Usage: roctap record") {
		t.Errorf("record --help printed %q with error %v, expected its usage", stdout, err)
	}
}

func TestMissingCommandExitsWithStatus2(t *testing.T) {
	stdout, stderr, err := runLine("")
	if !errors.Is(err, exitStatus(2)) || stdout != "" || !strings.HasPrefix(stderr, "Usage: roctap COMMAND") {
		t.Errorf("roctap without a command: error %v, stdout %q, stderr %q; expected status 2 and the usage on stderr", err, stdout, stderr)
	}
}

func TestUsageErrorsNameTheCause(t *testing.T) {
	for line, expected := range map[string]string{
		"absent -p 1":                     `unknown command "absent"`,
		"help absent":                     `unknown command "absent"`,
		"report --\x1b[2J":                `unknown flag: --\x1b[2J; see roctap report --help`,
		"record":                          "nothing to trace",
		"record -p python":                "pgrep NAME",
		"record --pid=":                   "PID list is empty",
		"record -p 4194305 4194306 -d no": `invalid argument "no" for --duration`,
		"record -p 4194305 -- 30":         `cannot launch "30"`,
		"record -F -1":                    "--frequency -1",
		"record --max-size 1":             "at least 32MiB",
		"top -p 4194305 -r 1ms":           "--refresh 1ms",
		"export":                          "missing argument",
		"export run.db -o out":            `extension of "out"`,
		"version a":                       `unexpected argument "a"`,
		"waves --se x in":                 "a range such as 0-3",
		"doctor -p 1,2":                   "--pid lists 2 processes",
		"completion csh":                  `unsupported shell "csh"`,
	} {
		stdout, _, err := runLine(line)
		if err == nil || stdout != "" {
			t.Errorf("roctap %q printed %q and returned %v, expected only an error", line, stdout, err)
			continue
		}
		var stderr strings.Builder
		if printError(&stderr, err); !strings.Contains(stderr.String(), expected) {
			t.Errorf("roctap %q printed the error %q, expected it to contain %q", line, &stderr, expected)
		}
		assertFitsTerminal(t, stderr.String())
	}
}
