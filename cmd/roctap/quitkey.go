package main

import (
	"bytes"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// watchQuitKey calls quit when the user presses q on terminal. It disables line buffering and echo until the returned function is
// called. It does nothing unless terminal is a terminal with roctap in the foreground.
func watchQuitKey(terminal *os.File, quit func()) (restore func()) {
	const pollTimeout = 50 * time.Millisecond
	fd := int(terminal.Fd())
	originalMode, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil || isInBackground(terminal) {
		return func() {}
	}
	keyMode := *originalMode
	keyMode.Lflag &^= unix.ICANON | unix.ECHO // unlike raw mode, this keeps Ctrl-C and the translation of newlines
	keyMode.Cc[unix.VMIN], keyMode.Cc[unix.VTIME] = 0, 0
	if unix.IoctlSetTermios(fd, unix.TCSETS, &keyMode) != nil {
		return func() {}
	}
	var isStopped atomic.Bool
	var readerGroup sync.WaitGroup
	readerGroup.Go(func() {
		keys := make([]byte, 64)
		for !isStopped.Load() {
			pollFDs := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			_, _ = unix.Poll(pollFDs, int(pollTimeout.Milliseconds())) // an interrupted poll reports no event
			switch events := pollFDs[0].Revents; {
			case events&^unix.POLLIN != 0: // the terminal has hung up
				return
			case events == 0:
			case isInBackground(terminal): // a read would stop roctap with SIGTTIN
				time.Sleep(pollTimeout)
			default:
				if keyCount, _ := unix.Read(fd, keys); bytes.ContainsAny(keys[:max(keyCount, 0)], "qQ") {
					quit()
				}
			}
		}
	})
	return func() {
		isStopped.Store(true)
		if readerGroup.Wait(); !isInBackground(terminal) {
			_ = unix.IoctlSetTermios(fd, unix.TCSETS, originalMode) // fails only after a hangup
		}
	}
}
