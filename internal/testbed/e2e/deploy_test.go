package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/guest"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

func getDeployExamplePath(name string) string {
	return filepath.Join(testbed.RepositoryRoot(), "docs/deploy", name)
}

// readExampleSetting returns the first submatch of pattern in the deployment example name.
func readExampleSetting(t *testing.T, name, pattern string) string {
	t.Helper()
	contents, err := os.ReadFile(getDeployExamplePath(name))
	match := regexp.MustCompile(pattern).FindSubmatch(contents)
	if match == nil {
		t.Fatalf("%s has no match for %s (read error: %v)", name, pattern, err)
	}
	return string(match[1])
}

func readUnitCapabilities(t *testing.T) []string {
	return strings.Fields(strings.ReplaceAll(readExampleSetting(t, "roctap.service", `AmbientCapabilities=(.*)`), "CAP_", ""))
}

func TestDeployExamplesPassValidators(t *testing.T) {
	testbed.RunCommand(t, "shellcheck", getDeployExamplePath("slurm-prolog.sh"), getDeployExamplePath("slurm-epilog.sh"))

	unit := strings.Replace(readExampleSetting(t, "roctap.service", `(?s)(.*)`), "/usr/bin/roctap", testbed.BuildRoctap(t), 1)
	verifyCommand := newToolCommand(t, "systemd-analyze", "verify", "--man=no", writeTempFile(t, "roctap.service", unit))
	if diagnostics := runTool(t, verifyCommand); strings.Contains(diagnostics, "roctap.service") {
		t.Errorf("systemd-analyze printed %q, expected no diagnostic for roctap.service", diagnostics)
	}
	if podCapabilities := strings.Split(readExampleSetting(t, "daemonset.yaml", `add: \[(.*)\]`), ", "); !slices.Equal(podCapabilities, readUnitCapabilities(t)) {
		t.Errorf("the DaemonSet adds the capabilities %v, expected the unit's %v", podCapabilities, readUnitCapabilities(t))
	}
}

// The server runs as user nobody and starts before any ROCm process. It must trace a later process that root owns.
func TestServeSystemWideWithUnitCapabilities(t *testing.T) {
	if !ensureIsolated(t) {
		return
	}
	w := testbed.NewestRelease(t).WithPrivateLibraries(t).NewScriptWorkload(t, newUploadScript(101, 1<<20),
		testbed.PauseAt(testbed.PointReady, testbed.PointDone), testbed.WithEnv("SLURM_JOB_ID=77"))
	capabilities := "-all,+" + strings.ToLower(strings.Join(readUnitCapabilities(t), ",+"))
	argv := buildNobodyWrapper("--no-new-privs", "--inh-caps="+capabilities, "--ambient-caps="+capabilities, "--bounding-set="+capabilities,
		copyRoctapForAllUsers(t), "serve", loopbackListenFlag, "--web.open-profiles", "-F", "1000", "--sysroot", w.Sysroot.Dir)
	cmd := exec.Command(argv[0], argv[1:]...)
	server := waitForServer(t, tracetest.StartCommand(t, cmd))

	process := startUntilReady(t, w)
	tracetest.WaitUntil(t, "the process is found", func() bool { return server.sumMetric("roctap_processes") == 1 })
	process.Resume(t)
	process.WaitForPause(t, testbed.PointDone) // from its first copy on, the simulator polls
	tracetest.WaitUntil(t, "a profile has CPU samples", func() bool {
		status, body := fetchURL("http://" + server.address + "/debug/pprof/profile?seconds=0.3")
		p, err := profile.ParseData([]byte(body))
		return status == http.StatusOK && err == nil && slices.ContainsFunc(p.Sample, func(s *profile.Sample) bool { return s.Value[3] > 0 })
	})
	process.Wait(t)
	tracetest.WaitUntil(t, "the copies are counted and the process has exited", func() bool {
		return server.sumMetric(`roctap_copy_bytes_total.*slurm_job="77"`) == 101<<20 && server.sumMetric("roctap_processes") == 0
	})
	server.Signal(t, syscall.SIGTERM)
	if files, _ := os.ReadDir(cmd.Dir); server.Wait(t).ExitStatus != 0 || len(files) > 0 {
		t.Errorf("serve created the files %v, expected none and status 0: %v", files, server.Wait(t))
	}
}

// slurmJob is a job on a simulated Slurm node.
type slurmJob struct {
	id      int
	sluid   string // empty for a Slurm that does not set SLURM_JOB_SLUID
	comment string
	cgroup  string // relative to /sys/fs/cgroup
}

const slurmJobUID = 4242

// runHook runs the prolog or epilog named script as slurmd does, with the program roctap recording into outputDirectory.
func (j slurmJob) runHook(t *testing.T, script, roctap, outputDirectory string) {
	t.Helper()
	cmd := exec.Command(getDeployExamplePath(script))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = []string{
		"ROCTAP=" + roctap, "ROCTAP_RECORDINGS=" + outputDirectory, "SLURMD_NODENAME=n1", "SLURM_JOB_COMMENT=" + j.comment,
		fmt.Sprint("SLURM_JOB_ID=", j.id), fmt.Sprint("SLURM_JOB_UID=", slurmJobUID), fmt.Sprint("SLURM_JOB_GID=", slurmJobUID),
	}
	if j.sluid != "" {
		cmd.Env = append(cmd.Env, "SLURM_JOB_SLUID="+j.sluid)
	}
	if output := runTool(t, cmd); output != "" {
		t.Logf("%s: %s", script, output)
	}
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // as slurmd does
}

// assertLogPrefix waits for the job's log in outputDirectory, and checks that it begins with expected.
func (j slurmJob) assertLogPrefix(t *testing.T, outputDirectory, expected string) {
	t.Helper()
	var log []byte
	tracetest.WaitUntil(t, "the recorder writes its log", func() bool {
		log, _ = os.ReadFile(filepath.Join(outputDirectory, fmt.Sprint(j.id, ".0-n1"), "log"))
		return len(log) > 0
	})
	if !strings.HasPrefix(string(log), expected) {
		t.Fatalf("the log of job %d has %q, expected %q", j.id, log, expected)
	}
}

// assertPrologFindsJobIDCgroups covers the layouts that name a job by its id. The recorder is echo, which logs its arguments.
func assertPrologFindsJobIDCgroups(t *testing.T) {
	outputDirectory := testbed.TempDir(t)
	for _, job := range []slurmJob{
		{11, "", "roctap", "system.slice/slurmstepd.scope/job_11"},                  // before 26.05
		{12, "sEKNKTV3WPV400", "roctap", "system.slice/n1_slurmstepd.scope/job_12"}, // CgroupJobIdPaths=yes
		{13, "sEKNKTV3WPV300", "roctap", "freezer/slurm/uid_4242/job_13"},           // cgroup v1
	} {
		cgroup := filepath.Join("/sys/fs/cgroup", job.cgroup)
		testbed.RequireNoError(t, os.MkdirAll(cgroup, 0o755))
		job.runHook(t, "slurm-prolog.sh", "echo", outputDirectory)
		job.assertLogPrefix(t, outputDirectory, "record --cgroup "+cgroup+" -o ")
	}
}

// The test simulates Slurm: its environment, its order of steps and its cgroups.
func TestSlurmScriptsRecordJobAsItsUser(t *testing.T) {
	w, roctap := newCopier(t, "load", "pause:ready", "copy:13", "pause:done"), testbed.BuildRoctap(t)
	if !guest.IsGuest() {
		kernels := guest.RequireKernels(t)
		kernels[len(kernels)-1].Run(t, "^"+t.Name()+"$")
		return
	}
	assertPrologFindsJobIDCgroups(t)

	outputDirectory := testbed.TempDir(t)
	// Job 1 does not opt in. Job 2 is canceled before it starts.
	for _, job := range []slurmJob{{id: 1, comment: "no-roctap"}, {id: 2, comment: "roctap"}} {
		job.runHook(t, "slurm-prolog.sh", roctap, outputDirectory)
		job.runHook(t, "slurm-epilog.sh", roctap, outputDirectory)
	}
	job := slurmJob{4711, "sEKNKTV3WPV500", "nightly, roctap", "hpc.slice/slurmstepd.scope/sEKNKTV3WPV500"}
	job.runHook(t, "slurm-prolog.sh", roctap, outputDirectory)
	job.runHook(t, "slurm-prolog.sh", roctap, outputDirectory)

	containerID := strings.Repeat("c0", 32)
	cgroup := filepath.Join("/sys/fs/cgroup", job.cgroup, "step_0/user/task_3/libpod-"+containerID)
	testbed.RequireNoError(t, os.MkdirAll(cgroup, 0o755))
	process := w.start(t, "env", "SLURM_JOB_ID=1", "SLURM_JOB_SLUID=s0000000000001", "SLURM_STEP_ID=0", "SLURM_PROCID=3",
		"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, cgroup)
	job.assertLogPrefix(t, outputDirectory, "roctap: tracing")
	process.Resume(t)
	process.WaitForPause(t, testbed.PointDone)
	job.runHook(t, "slurm-epilog.sh", roctap, outputDirectory)
	process.Wait(t)

	listing := testbed.RunCommand(t, "find", outputDirectory, "-mindepth", "1", "-printf", `%P %U:%G\n`)
	var expected []string
	for _, name := range []string{"2.0-n1", "2.0-n1/log", "4711.0-n1", "4711.0-n1/log", "4711.0-n1/roctap.db", "4711.0-n1/roctap.pb.gz"} {
		expected = append(expected, fmt.Sprintf("%s %d:%[2]d\n", name, slurmJobUID))
	}
	if !slices.Equal(slices.Sorted(strings.Lines(listing)), expected) {
		t.Errorf("got the files\n%s\nexpected %q", listing, expected)
	}
	recording := tracetest.LoadRecording(t, filepath.Join(outputDirectory, "4711.0-n1/roctap"))
	recording.RequireCalls(t, w.ReadCalls(t))
	if p := recording.Process(recording.Copies()[0].Thread); p.Job != job.sluid || p.Rank != "3" || p.Container != containerID {
		t.Errorf("the process is %+v, expected the cgroup's job and container, and rank 3", p)
	}
}
