package target

import (
	"errors"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// LaunchCommand starts [Selection.Command], which is a target from its fork, and is held at the load of each traced library.
// The caller must wait for it.
func (t *Tracker) LaunchCommand() error {
	t.holder.WaitUntilReady()
	if err := t.probes.SetHeldNamePrefixes(listHeldNamePrefixes()); err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The first use of os.Process forks a child to test for pidfd support. Trigger that now, so that BPF does not
	// make a target of that child.
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Release()
	}
	if err := t.probes.SetLauncher(unix.Gettid()); err != nil {
		return err
	}
	return errors.Join(t.selection.Command.Start(), t.probes.SetLauncher(0))
}
