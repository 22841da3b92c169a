package smi

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
)

// ReadProcess replaces sample with the usage of gpu by the process hostPID: [ProcessVRAM], [ProcessSDMATime] and
// [ProcessEvictedTime]. sample is empty if the process has not opened KFD, or has exited. A sysroot of "" means "/".
//
// hostPID is the PID in the machine's initial PID namespace. KFD computes the SDMA time on a work queue, so call
// ReadProcess about once a second and not on every poll.
func ReadProcess(sysroot string, hostPID int, gpu agents.Agent, sample *Sample) error {
	*sample = Sample{}
	dir := filepath.Join(cmp.Or(sysroot, "/"), "sys/class/kfd/kfd/proc", strconv.Itoa(hostPID))
	for _, usageFile := range []textFile{
		{ProcessVRAM, "vram_%d", 1, extractFirstLine},
		{ProcessSDMATime, "sdma_%d", 1e6, extractFirstLine},
		{ProcessEvictedTime, "stats_%d/evicted_ms", 1e3, extractFirstLine},
	} {
		content, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf(usageFile.path, gpu.GPUID)))
		// ENODEV means that the process exited between the open and the read.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENODEV) {
			*sample = Sample{}
			return err
		}
		usageFile.decodeReading(content, sample)
	}
	return nil
}
