package tracer

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
)

func newRecording(allAgents agents.List, samplePeriod time.Duration) event.Recording {
	var utsname unix.Utsname
	_ = unix.Uname(&utsname)                       // fails only on a bad pointer
	machineID, _ := os.ReadFile("/etc/machine-id") // containers have none
	return event.Recording{
		Start:     ktime.Now(),
		WallStart: time.Now().UTC(),
		Node: event.Node{
			Hostname:      unix.ByteSliceToString(utsname.Nodename[:]),
			MachineID:     strings.TrimSpace(string(machineID)),
			KernelRelease: unix.ByteSliceToString(utsname.Release[:]),
			KernelVersion: unix.ByteSliceToString(utsname.Version[:]),
		},
		Agents:       allAgents,
		SamplePeriod: samplePeriod,
	}
}
