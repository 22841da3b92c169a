package e2e

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/doctor"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

func runDoctor(t *testing.T, wrapper []string, args ...string) (checks map[string]doctor.Check, libraries []doctor.Library, status int) {
	t.Helper()
	testbed.RequireRoot(t)
	argv := slices.Concat(wrapper, []string{copyRoctapForAllUsers(t), "doctor", "--json"}, args)
	result := tracetest.StartCommand(t, exec.Command(argv[0], argv[1:]...)).Wait(t)
	var report doctor.Report
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatalf("parse doctor's JSON output: %v: %v", err, result)
	}
	checks = map[string]doctor.Check{}
	for _, check := range report.Checks {
		checks[check.Name] = check
	}
	return checks, report.Libraries, result.ExitStatus
}

func TestDoctorInspectsRunningProcess(t *testing.T) {
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		w := release.NewWorkload(t, "demo", testbed.PauseAt(testbed.PointStart))
		process := w.Start(t)
		process.WaitForPause(t, testbed.PointStart)
		checks, libraries, status := runDoctor(t, nil, "-p", strconv.Itoa(process.PID), "--sysroot", w.Sysroot.Dir)
		for _, name := range []string{"privileges", "BPF programs", "CPU sampling", "process", "HIP", "HSA", "GPU 1"} {
			if checks[name].Status != doctor.OK {
				t.Errorf("check %s is %+v, expected the status OK", name, checks[name])
			}
		}
		if status != 0 || !strings.Contains(checks["GPU 0"].Detail, "gpu_metrics 1.") || checks["CPU frequency"].Detail == "" {
			t.Errorf("doctor has status %d and the checks %+v, expected status 0, a metrics revision and a CPU frequency source", status, checks)
		}
		fastFunctionCount := 0
		for _, library := range libraries {
			for _, f := range library.Functions {
				if (f.Name == "hipMemcpy" || f.Name == "hsa_amd_memory_async_copy") && f.Entry.Fast && f.Complete && f.Exits[0].Fast {
					fastFunctionCount++
				}
			}
		}
		if fastFunctionCount != 2 {
			t.Errorf("expected fast probe sites in hipMemcpy and hsa_amd_memory_async_copy, got %+v", libraries)
		}
	})
}

func TestDoctorWithoutPrivileges(t *testing.T) {
	c := newCopier(t, "load", "pause:ready")
	sameUserProcess, otherUserProcess := c.start(t, buildNobodyWrapper()...), c.start(t)
	for name, test := range map[string]struct {
		args            []string
		expectedStatus  doctor.Status
		expectedLibrary string
	}{
		"installed libraries":    {nil, "", "libhsa-runtime64"},
		"its own process":        {[]string{"-p", strconv.Itoa(sameUserProcess.PID)}, doctor.OK, c.libraryPath},
		"another user's process": {[]string{"-p", strconv.Itoa(otherUserProcess.PID)}, doctor.Failed, ""},
	} {
		checks, libraries, status := runDoctor(t, buildNobodyWrapper(), test.args...)
		found := slices.ContainsFunc(libraries, func(l doctor.Library) bool { return strings.Contains(l.Path, test.expectedLibrary) })
		if status != 1 || !strings.Contains(checks["privileges"].Remediation, "sudo") || checks["BPF programs"].Status != doctor.Unknown ||
			checks["process"].Status != test.expectedStatus || found != (test.expectedLibrary != "") {
			t.Errorf("%s: doctor has status %d, %d libraries and the checks %+v; expected the values in the table", name, status, len(libraries), checks)
		}
	}
}

func TestDoctorEscapesProcessNames(t *testing.T) {
	process := newCopier(t, "name:\x1b[2J", "pause:ready").start(t)
	result := tracetest.Start(t, "doctor", "-p", strconv.Itoa(process.PID), "--sysroot", filepath.Dir(newWorldWritablePrefix(t))).Wait(t)
	if result.ExitStatus != 1 || !strings.Contains(result.Stdout, `\x1b[2J`) || !strings.Contains(result.Stdout, "neither HIP nor HSA") {
		t.Errorf("doctor ended with %v, expected status 1, an escaped name and a message that HIP and HSA are absent", result)
	}
}
