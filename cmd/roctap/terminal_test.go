package main

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

// openPseudoterminal returns both sides of a new terminal of 80 columns.
func openPseudoterminal(t *testing.T) (emulator, terminal *os.File) {
	t.Helper()
	t.Setenv("TERM", "xterm")
	emulator, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { emulator.Close() })
	fd := int(emulator.Fd())
	ptyNumber, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	terminal, openErr := os.OpenFile(fmt.Sprint("/dev/pts/", ptyNumber), os.O_RDWR|unix.O_NOCTTY, 0)
	if err := errors.Join(err, openErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { terminal.Close() })
	return emulator, terminal
}

func TestQuitKeyNeedsNoNewlineAndRestoresTerminal(t *testing.T) {
	emulator, terminal := openPseudoterminal(t)
	readMode := func() unix.Termios { return *testbed.Must(unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)) }
	originalMode, quitRequested := readMode(), make(chan struct{})
	restore := watchQuitKey(terminal, func() { close(quitRequested) })
	testbed.Must(emulator.WriteString("xq"))
	select {
	case <-quitRequested:
	case <-time.After(time.Minute):
		t.Error("watchQuitKey did not call quit within a minute of the key q")
	}
	if restore(); readMode() != originalMode {
		t.Errorf("the terminal's mode is %+v after restore, expected %+v", readMode(), originalMode)
	}
}
