package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// startIdleProcess starts a process without ROCm, which runs until [testbed.Process.Wait].
func startIdleProcess(t *testing.T) *testbed.Process {
	return testbed.StartCommand(t, exec.Command("cat"))
}

func readDirectoryContents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	testbed.RequireNoError(t, err)
	contents := map[string]string{}
	for _, entry := range entries {
		content, _ := os.ReadFile(filepath.Join(dir, entry.Name())) // a dangling symlink has no content
		contents[entry.Name()] = string(content)
	}
	return contents
}

func TestRecordErrorsNameCauseAndRemedy(t *testing.T) {
	testbed.RequireRoot(t)
	pid := strconv.Itoa(startIdleProcess(t).PID)
	createFile := func(name string) func(*exec.Cmd) {
		return func(cmd *exec.Cmd) {
			testbed.RequireNoError(t, os.WriteFile(filepath.Join(cmd.Dir, name), []byte("existing content"), 0o600))
		}
	}
	prependMount := func(mountCommand string) func(*exec.Cmd) {
		return func(cmd *exec.Cmd) {
			shell := newShellCommand(mountCommand+` && exec "$@"`, cmd.Args...)
			cmd.Path, cmd.Args = shell.Path, shell.Args
			cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		}
	}
	dropPrivileges := func(cmd *exec.Cmd) {
		cmd.Path = copyRoctapForAllUsers(t)
		testbed.RequireNoError(t, os.Chmod(cmd.Dir, 0o777))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
	}
	for _, c := range []struct {
		name           string
		args           []string
		prepareCommand func(*exec.Cmd)
		cause, remedy  string
	}{
		{"no privileges", []string{"-p", pid}, dropPrivileges, "CAP_BPF", "sudo"},
		{"no BTF", []string{"-p", pid}, prependMount("mount -t tmpfs none /sys/kernel/btf"), "BTF", "CONFIG_DEBUG_INFO_BTF"},
		{"no such PID", []string{"-p", "4194305"}, nil, "4194305", "ps"},
		{"pgrep found nothing", []string{"-p", ""}, nil, "empty", "process"},
		{"a name for a PID", []string{"-p", "python"}, nil, "python", "pgrep"},
		{"no such cgroup", []string{"--cgroup", "no/such"}, nil, "no/such", "/proc/PID/cgroup"},
		{"no such command", []string{"--", "no-such-command"}, nil, "no-such-command", "PATH"},
		{"no target", nil, nil, "nothing to trace", "-p"},
		{"no such GPU", []string{"-p", pid, "--gpus", "99"}, nil, "99", "GPU"},
		{"no such CPU", []string{"-p", pid, "--cpus", "4000"}, nil, "4000", "online"},
		{"bad duration", []string{"-p", pid, "-d", "soon"}, nil, "soon", "30s"},
		{"no such directory", []string{"-p", pid, "-o", "missing/run"}, nil, "missing", "-o"},
		{"read-only directory", []string{"-p", pid, "-o", "/mnt/run"}, prependMount("mount -t tmpfs -o ro none /mnt"), "read-only", "-o"},
		{"existing database", []string{"-p", pid, "-o", "run"}, createFile("run.db"), "run.db", "-o"},
		{"existing profile", []string{"-p", pid, "-o", "run.db"}, createFile("run.pb.gz"), "run.pb.gz", "-o"},
		{"existing output and a command", []string{"-o", "run", "--", "touch", "ran"}, createFile("run.db"), "run.db", "-o"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := tracetest.NewCommand(t, append([]string{"record"}, c.args...)...)
			if cmd.Dir = testbed.TempDir(t); c.prepareCommand != nil {
				c.prepareCommand(cmd)
			}
			initialContents := readDirectoryContents(t, cmd.Dir)
			result := tracetest.StartCommand(t, cmd).Wait(t)
			if result.ExitStatus == 0 || !strings.Contains(result.Stderr, c.cause) || !strings.Contains(result.Stderr, c.remedy) {
				t.Errorf("expected a failure that names %q and %q, got %v", c.cause, c.remedy, result)
			}
			if diff := cmp.Diff(initialContents, readDirectoryContents(t, cmd.Dir)); diff != "" {
				t.Errorf("the directory's contents changed (-expected +got):\n%s", diff)
			}
		})
	}
}

func TestTargetWithoutROCm(t *testing.T) {
	run := tracetest.StartRecording(t, "-p", strconv.Itoa(startIdleProcess(t).PID))
	run.Signal(t, syscall.SIGINT)
	if result := run.Wait(t); result.ExitStatus == 0 || !strings.Contains(result.Stderr, "HIP or HSA") || !strings.Contains(result.Stderr, "-a") {
		t.Errorf("expected a failure that names the cause and the remedy, got %v", result)
	}
}

func TestSummaryExplainsEmptyRecording(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "paths", testbed.PauseAt(testbed.PointReady))
	r := tracetest.AttachToWorkload(t, w, startUntilReady(t, w).PID).StopRecording(t)
	if summary := strings.ToLower(r.Stdout); len(r.Calls) > 0 || !strings.Contains(summary, "no copies") || !strings.Contains(summary, "idle") {
		t.Errorf("the recording has %d calls, expected none and a summary of an idle process:\n%s", len(r.Calls), r.Stdout)
	}
}

func TestRecordAcceptsFlagVariants(t *testing.T) {
	testbed.RequireRoot(t)
	w := testbed.NewestRelease(t).NewWorkload(t, "paths", testbed.PauseAt(testbed.PointReady))
	firstPID, secondPID := startUntilReady(t, w).PID, startUntilReady(t, w).PID
	firstPIDArg, secondPIDArg := strconv.Itoa(firstPID), strconv.Itoa(secondPID)
	for _, args := range [][]string{
		{"-p", firstPIDArg + "\n" + secondPIDArg, "-d", "0.3", "-o", "run"},
		{"-p", firstPIDArg, secondPIDArg, "-d", "300ms", "-o", "run.db"},
		{"-p", firstPIDArg, "-p", secondPIDArg, "-p", firstPIDArg, "-d", "0.3s", "-o", "run.pb.gz"},
	} {
		cmd := tracetest.NewCommand(t, append([]string{"record"}, args...)...)
		result := tracetest.StartCommand(t, cmd).Wait(t)
		if files := readDirectoryContents(t, cmd.Dir); result.ExitStatus != 0 || len(files) != 2 || files["run.db"] == "" || files["run.pb.gz"] == "" {
			t.Fatalf("%q created %d files, expected run.db and run.pb.gz: %v", args, len(files), result)
		}
		if !strings.Contains(result.Stdout, "run.db") || !strings.Contains(result.Stdout, "roctap view run") {
			t.Errorf("%q does not name its file and the next command:\n%s", args, result.Stdout)
		}
		r := tracetest.LoadRecording(t, filepath.Join(cmd.Dir, "run"))
		var pids []int
		for _, process := range r.Processes {
			pids = append(pids, process.PID)
		}
		if slices.Sort(pids); !slices.Equal(pids, []int{min(firstPID, secondPID), max(firstPID, secondPID)}) {
			t.Errorf("%q traced the PIDs %v, expected those of both workloads", args, pids)
		}
		if recordedDuration := r.Watermark.Sub(r.Recording.Start); recordedDuration < 300*time.Millisecond {
			t.Errorf("%q recorded for %v, expected at least 300ms", args, recordedDuration)
		}
	}

	for _, duration := range []string{"30", "30s"} {
		run := tracetest.Start(t, "record", "-p", firstPIDArg, "-d", duration)
		if line := run.WaitForStderr(t, "roctap: tracing"); !strings.Contains(line, "30s") {
			t.Errorf("with -d %s roctap printed %q, expected a duration of 30s", duration, line)
		}
		run.Signal(t, syscall.SIGTERM)
		if result := run.Wait(t); result.ExitStatus != 0 {
			t.Errorf("expected status 0 after SIGTERM: %v", result)
		}
	}
}

func TestLaunchPropagatesExitStatus(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "paths")
	for script, expected := range map[string]int{`"$@"; exit 7`: 7, `"$@"; kill -KILL $$`: 128 + 9, "exit 3": 3} {
		run := tracetest.StartRecording(t, append([]string{"--"}, newShellCommand(script, w.Argv()...).Args...)...)
		if result := run.Wait(t); result.ExitStatus != expected {
			t.Errorf("%s: expected status %d, got %v", script, expected, result)
		}
	}
}

func TestViewServesRecording(t *testing.T) {
	r := recordFromReady(t, testbed.NewestRelease(t).NewWorkload(t, "paths"))
	for _, suffix := range []string{".db", ".pb.gz"} {
		cmd := tracetest.NewCommand(t, "view", "--sample-type", "bytes", r.Prefix+suffix)
		cmd.Env = []string{"PATH=", "HOME=" + t.TempDir()} // no Go, no Graphviz
		run := tracetest.StartCommand(t, cmd)
		status, page := fetchURL(run.WaitForStdout(t, "http://127.0.0.1:"))
		for _, function := range []string{"hipMemcpy", "same_frame_a", "with_large_frame"} {
			if !strings.Contains(page, `"`+function) {
				t.Errorf("the page of %s (status %d) has no frame of %s", suffix, status, function)
			}
		}
		run.Signal(t, syscall.SIGINT)
		if result := run.Wait(t); result.ExitStatus != 0 {
			t.Errorf("expected status 0 after SIGINT: %v", result)
		}
	}
}
