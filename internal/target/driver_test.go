package target

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/testbed"
)

func TestReadDriverState(t *testing.T) {
	driverPath := filepath.Join(t.TempDir(), "kfd")
	driver, reopenedDriver := testbed.Must(os.Create(driverPath)), testbed.Must(os.Open(driverPath))
	defer driver.Close()
	defer reopenedDriver.Close()

	for name, test := range map[string]struct {
		files     map[uintptr]*os.File // the child's, by descriptor
		parentPID int
		expected  driverState
	}{
		"no descriptor":     {nil, os.Getpid(), driverClosed},
		"inherited":         {map[uintptr]*os.File{driver.Fd(): driver}, os.Getpid(), driverInherited},
		"reopened":          {map[uintptr]*os.File{driver.Fd(): reopenedDriver}, os.Getpid(), driverOpened},
		"inherited and own": {map[uintptr]*os.File{driver.Fd(): driver, 200: reopenedDriver}, os.Getpid(), driverOpened},
		"after exec":        {map[uintptr]*os.File{driver.Fd(): driver}, 0, driverOpened},
	} {
		t.Run(name, func(t *testing.T) {
			command := exec.Command("sh", "-c", "echo paused ready; read line")
			command.ExtraFiles = make([]*os.File, 200)
			for descriptor, file := range test.files {
				command.ExtraFiles[descriptor-3] = file
			}
			child := testbed.StartCommand(t, command)
			child.WaitForPause(t, testbed.PointReady)
			if state := readDriverState(testbed.Must(procfs.NewProc(child.PID)), test.parentPID); state != test.expected {
				t.Errorf("readDriverState = %d, expected %d", state, test.expected)
			}
		})
	}
}
