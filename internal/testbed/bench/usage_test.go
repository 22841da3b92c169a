package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

// readCPUTime reads the tracer's CPU clock, which has a higher resolution than the ticks in /proc.
func (s *session) readCPUTime(b *testing.B) time.Duration {
	const schedClockType = 2 // CPUCLOCK_SCHED, as clock_getcpuclockid(3) encodes it
	var now unix.Timespec
	testbed.RequireNoError(b, unix.ClockGettime(int32(^s.PID<<3|schedClockType), &now))
	return time.Duration(now.Nano())
}

// waitUntilIdle waits for the end of the tracer's one-time work, such as the parsing of an interpreter's DWARF. That work would
// slow a generator on a sibling hardware thread.
func (s *session) waitUntilIdle(b *testing.B) {
	const interval, maxIntervalCount = 50 * time.Millisecond, 40
	for intervalCount := 0; s.Run != nil && intervalCount < maxIntervalCount; intervalCount++ {
		startCPUTime := s.readCPUTime(b)
		if time.Sleep(interval); s.readCPUTime(b)-startCPUTime < interval/4 {
			return
		}
	}
}

// watchMemory polls the peak RSS of process pid. waitForPeakRSS blocks until it exits, and returns the peak
// in bytes.
// The peak in rusage is unusable, because it includes the RSS of the parent at the fork.
func watchMemory(pid int) (waitForPeakRSS func() int) {
	result := make(chan int, 1)
	go func() {
		peakRSS := 0
		for process, err := procfs.NewProc(pid); err == nil; time.Sleep(10 * time.Millisecond) {
			var status procfs.ProcStatus
			status, err = process.NewStatus()
			peakRSS = max(peakRSS, int(status.VmHWM))
		}
		result <- peakRSS
	}()
	return func() int { return <-result }
}

// sumUnmappedBPFBytes returns the memory of the BPF maps of process pid, minus the part that its RSS includes.
// The result is negative if the maps are mostly ring buffers, which are mapped twice.
func sumUnmappedBPFBytes(pid int) (totalBytes int) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	seenMapIDs := map[string]bool{}
	mapInfoPattern := regexp.MustCompile(`memlock:\s+(\d+)\nmap_id:\s+(\d+)`)
	for _, path := range paths {
		info, _ := os.ReadFile(path) // the file descriptor may have been closed
		if match := mapInfoPattern.FindStringSubmatch(string(info)); match != nil && !seenMapIDs[match[2]] {
			seenMapIDs[match[2]] = true
			size, _ := strconv.Atoi(match[1])
			totalBytes += size
		}
	}
	mappings, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	for _, match := range regexp.MustCompile(`(?s)anon_inode:bpf-map\n.*?Rss:\s+(\d+) kB`).FindAllStringSubmatch(string(mappings), -1) {
		kibibytes, _ := strconv.Atoi(match[1])
		totalBytes -= kibibytes << 10
	}
	return totalBytes
}
