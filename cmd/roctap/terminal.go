package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/textfmt"
)

// ANSI escape sequences.
const (
	cursorHome  = "\x1b[H"
	clearScreen = "\x1b[2J"
	clearRight  = "\x1b[K"
	clearBelow  = "\x1b[J"
)

// readTerminalSize returns the size of w if it is a terminal that supports escape sequences and has roctap in its
// foreground process group. Otherwise it returns nil.
func readTerminalSize(w io.Writer) *unix.Winsize {
	file, isFile := w.(*os.File)
	if !isFile || os.Getenv("TERM") == "dumb" {
		return nil
	}
	size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ)
	if err != nil || size.Row == 0 || size.Col == 0 || isInBackground(file) {
		return nil
	}
	return size
}

// isInBackground reports whether terminal is roctap's controlling terminal, and another process group is in its foreground.
func isInBackground(terminal *os.File) bool {
	foregroundGroupID, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && foregroundGroupID != unix.Getpgrp()
}

// printNotice writes the untrusted message to stderr as one escaped line, which overwrites any status line.
func printNotice(stderr io.Writer, message string) {
	eraseSequence := ""
	if readTerminalSize(stderr) != nil {
		eraseSequence = "\r" + clearRight
	}
	fmt.Fprintf(stderr, "%sroctap: %s\n", eraseSequence, textfmt.EscapeNonPrintable(message))
}

// quoteShellWord quotes word for a POSIX shell if it contains a special character.
func quoteShellWord(word string) string {
	if !strings.ContainsAny(word, " \"#$&'()*;<>?[\\]`{|}~!") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
