package guest

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
)

// The frequencies that pstates.asl defines for each CPU. A guest boots at FastMHz.
const (
	SlowMHz   = 1000
	MediumMHz = 2000
	FastMHz   = 3000
)

// SetFrequency sets cpu to mhz, which must be within its limit. If that is a change, cpu_frequency has fired once
// when it returns. The previous frequency is restored when the test ends.
func SetFrequency(t testing.TB, cpu, mhz int) {
	t.Helper()
	setMHzForTest(t, cpu, "scaling_setspeed", mhz)
}

// SetMaxFrequency limits cpu to mhz until the test ends. That fires cpu_frequency_limits, and also cpu_frequency
// if the CPU must slow down, which may happen just after the call returns.
func SetMaxFrequency(t testing.TB, cpu, mhz int) {
	t.Helper()
	setMHzForTest(t, cpu, "scaling_max_freq", mhz)
}

func setMHzForTest(t testing.TB, cpu int, file string, mhz int) {
	t.Helper()
	if !IsGuest() {
		t.Fatalf("set %s of CPU %d: the test must run in a guest", file, cpu)
	}
	previousMHz := readMHz(t, cpu, file)
	t.Cleanup(func() { writeMHz(t, cpu, file, previousMHz) })
	writeMHz(t, cpu, file, mhz)
}

func writeMHz(t testing.TB, cpu int, file string, mhz int) {
	t.Helper()
	testbed.RequireNoError(t, os.WriteFile(formatPolicyFilePath(cpu, file), []byte(strconv.Itoa(mhz*1000)), 0))
	waitForMHz(t, cpu, file, mhz) // a worker thread applies limits
}

func waitForMHz(t testing.TB, cpu int, file string, mhz int) {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Second); readMHz(t, cpu, file) != mhz; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s of CPU %d is %d MHz, expected %d", file, cpu, readMHz(t, cpu, file), mhz)
		}
	}
}

func readMHz(t testing.TB, cpu int, file string) int {
	t.Helper()
	content, err := os.ReadFile(formatPolicyFilePath(cpu, file))
	testbed.RequireNoError(t, err)
	khz, err := strconv.Atoi(strings.TrimSpace(string(content)))
	testbed.RequireNoError(t, err)
	return khz / 1000
}

func formatPolicyFilePath(cpu int, file string) string {
	return fmt.Sprintf("/sys/devices/system/cpu/cpu%d/cpufreq/%s", cpu, file)
}
