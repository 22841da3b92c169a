package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

func buildSudoWrapper() []string { return []string{"env", "SUDO_UID=65534", "SUDO_GID=65534"} }

func TestOutputsOwnedBySudoUser(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "copy:3")
	prefix := newWorldWritablePrefix(t)
	run := recordWithWrapper(t, buildSudoWrapper(), prefix, slices.Concat([]string{"--", "sh", "-c", `echo "$(id -u) $(id -G) $USER"; exec "$@"`, "sh"}, c.Argv())...)
	run.WaitForTracing(t)
	run.WaitForPause(t, testbed.PointReady)
	assertOwnership := func(expectedFileCount int) {
		t.Helper()
		paths, _ := filepath.Glob(prefix + "*")
		for _, path := range paths {
			var stat syscall.Stat_t
			if err := syscall.Lstat(path, &stat); err != nil || stat.Uid != nobodyID || stat.Gid != nobodyID || stat.Mode&0o7777 != 0o600 {
				t.Errorf("%s has the owner %d:%d and mode %o (stat error: %v), expected nobody and 600", path, stat.Uid, stat.Gid, stat.Mode, err)
			}
		}
		if len(paths) != expectedFileCount {
			t.Errorf("got the files %q, expected %d", paths, expectedFileCount)
		}
	}
	assertOwnership(3) // the database, its WAL and the WAL index
	r := run.FinishRecording(t)
	assertOwnership(2)
	if r.RequireCalls(t, c.ReadCalls(t)); !strings.HasPrefix(r.Stdout, "65534 65534 nobody\n") {
		t.Errorf("the command printed the identity %q, expected that of user nobody", r.Stdout)
	}
}

func TestOutputsRejectUnsafePaths(t *testing.T) {
	for name, test := range map[string]struct {
		wrapper                       []string
		setupScript, prefix, expected string
	}{
		"root's directory":       {buildSudoWrapper(), "true", "protected/run", "as user 65534"},
		"sudo user's symlink":    {buildSudoWrapper(), "ln -s protected link && chown -h 65534 link", "link/run", "permission denied"},
		"another user's symlink": {nil, "ln -s protected link && chown -h 1 link", "link/run", "symlink that belongs to user 1"},
		"symlink chain":          {nil, "ln -s protected link && chown -h 1 link && ln -s link ours", "ours/run", "symlink that belongs to user 1"},
		"linked database":        {nil, "ln -s protected/file run.db", "run", "overwrites nothing"},
		"linked profile":         {nil, "ln -s protected/file run.pb.gz", "run", "overwrites nothing"},
		"linked WAL":             {nil, "ln -s protected/file run.db-wal", "run", "overwrites nothing"},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.RequireRoot(t)
			dir := filepath.Dir(newWorldWritablePrefix(t))
			testbed.RunCommand(t, "sh", "-c", `cd "$0" && mkdir protected && `+test.setupScript, dir)
			result := recordWithWrapper(t, test.wrapper, filepath.Join(dir, test.prefix), "--", "true").Wait(t)
			writtenFiles, _ := os.ReadDir(filepath.Join(dir, "protected"))
			if result.ExitStatus != 1 || !strings.Contains(result.Stderr, test.expected) || len(writtenFiles) > 0 {
				t.Errorf("wrote %v; expected an error with %q; got %v", writtenFiles, test.expected, result)
			}
		})
	}
}

func TestOutputsSurviveInterference(t *testing.T) {
	recordWithInterference := func(t *testing.T, interfere func(run *tracetest.Run)) (*tracetest.Run, tracetest.Result) {
		c := newCopier(t, "load", "pause:ready", "copy:9", "pause:done")
		process, run := c.startAndAttach(t)
		process.Resume(t)
		process.WaitForPause(t, testbed.PointDone)
		waitForCopies(t, run, 9)
		interfere(run)
		result := run.Wait(t)
		tracetest.LoadRecording(t, run.Prefix).RequireCalls(t, c.ReadCalls(t))
		return run, result
	}
	t.Run("SIGHUP", func(t *testing.T) {
		_, result := recordWithInterference(t, func(run *tracetest.Run) { run.Signal(t, syscall.SIGHUP) })
		if result.ExitStatus != 0 || !strings.Contains(result.Stdout, "Wrote ") {
			t.Errorf("after SIGHUP, roctap ended with %v, expected status 0 and written outputs", result)
		}
	})
	t.Run("database deleted", func(t *testing.T) {
		run, result := recordWithInterference(t, func(run *tracetest.Run) {
			testbed.RunCommand(t, "rm", run.Prefix+".db")
			waitForCopies(t, run, 9) // the database is restored while the recording continues
			run.Signal(t, syscall.SIGINT)
		})
		if result.ExitStatus != 0 || !strings.Contains(result.Stdout, "Wrote "+run.Prefix+".db") {
			t.Errorf("roctap ended with %v, expected status 0 and a restored database", result)
		}
	})
	t.Run("profile path exists", func(t *testing.T) {
		linkTarget := filepath.Join(t.TempDir(), "target")
		run, result := recordWithInterference(t, func(run *tracetest.Run) {
			testbed.RunCommand(t, "ln", "-s", linkTarget, run.Prefix+".pb.gz")
			run.Signal(t, syscall.SIGINT)
		})
		profiles, _ := filepath.Glob(run.Prefix + "-*.pb.gz")
		if _, err := os.Stat(linkTarget); err == nil || result.ExitStatus != 0 || len(profiles) != 1 || !strings.Contains(result.Stdout, profiles[0]) {
			t.Errorf("stat of the symlink target returned %v and the profiles are %q, expected no target, one profile and status 0: %v", err, profiles, result)
		}
	})
}

func TestRecordStopsAtSizeLimit(t *testing.T) {
	const floodCount = 150_000
	c := newCopier(t, "load", "pause:ready", "flood:"+strconv.Itoa(floodCount), "pause:done")
	process, run := c.startAndAttach(t, "--max-size", "32 MiB")
	process.Resume(t)
	r := run.FinishRecording(t)
	info, err := os.Stat(run.Prefix + ".db")
	if err != nil || info.Size() > 32<<20 || info.Size() < 8<<20 {
		t.Errorf("the database is %+v (stat error: %v), expected 8 to 32 MiB", info, err)
	}
	if len(r.FindNotices("size limit of 32 MiB")) != 1 || !strings.Contains(r.Stderr, "--max-size") || !strings.Contains(r.Stdout, " an hour") {
		t.Errorf("the notices are %v, expected one about the size limit, with a remedy and a growth rate in: %v", r.Notices, r.Result)
	}
	process.Wait(t)
}

func TestRecordStopsWhenDiskIsFull(t *testing.T) {
	if !ensureIsolated(t) { // for its mount namespace
		return
	}
	startRecording := func(t *testing.T, steps ...string) *tracetest.Run {
		c, mountPoint := newCopier(t, steps...), testbed.TempDir(t)
		testbed.RunCommand(t, "mount", "-t", "tmpfs", "-o", "size=24m", "small", mountPoint)
		t.Cleanup(func() { testbed.RunCommand(t, "umount", "--lazy", mountPoint) })
		process := c.start(t)
		run := recordWithWrapper(t, nil, filepath.Join(mountPoint, "run"), "-p", strconv.Itoa(process.PID))
		run.WaitForTracing(t)
		process.Resume(t)
		return run
	}
	t.Run("filled by the recording", func(t *testing.T) {
		run := startRecording(t, "load", "pause:ready", "flood:100000", "pause:done")
		r := run.FinishRecording(t)
		if r.ReadProfile(t); len(r.Copies()) == 0 || len(r.FindNotices("the disk has only")) != 1 {
			t.Errorf("the notices are %v, expected one about free disk space, and some copies: %v", r.Notices, r.Result)
		}
	})
	t.Run("filled by another file", func(t *testing.T) {
		run := startRecording(t, "load", "pause:ready", "copy:9", "pause:done")
		waitForCopies(t, run, 9)
		if err := os.WriteFile(run.Prefix+"-other", make([]byte, 24<<20), 0o600); err == nil {
			t.Fatal("the write that fills the disk succeeded, expected ENOSPC")
		}
		result := run.Wait(t)
		if len(tracetest.LoadRecording(t, run.Prefix).Copies()) != 9 || !strings.Contains(result.Stderr, "the disk") {
			t.Errorf("roctap ended with %v, expected 9 recorded copies and a message about the disk", result)
		}
		if info, err := os.Stat(run.Prefix + ".pb.gz"); err == nil && info.Size() == 0 || err != nil && !strings.Contains(result.Stderr, "roctap export") {
			t.Errorf("the profile is %+v (stat error: %v), expected a nonempty file or a suggestion to export: %v", info, err, result)
		}
	})
}

func TestOutputsRedactSecretsAndEscapeNames(t *testing.T) {
	const threadName = "\x1b[2J'\";--<b>\n"
	c := newCopier(t, "name:--api-key=hunter2", "name:"+threadName, "load", "pause:ready", "copy:3")
	c.Env = append(c.Env, "HF_TOKEN=swordfish")
	process, run := c.startAndAttach(t, "--store-arguments")
	process.Wait(t)
	r := run.FinishRecording(t)

	if thread := r.Thread(r.Copies()[0].Thread); thread.Name != threadName || !strings.Contains(r.Processes[0].Command, "--api-key=***") {
		t.Errorf("got thread %+v and process %+v, expected the unchanged thread name and a redacted command", thread, r.Processes[0])
	}
	if strings.Contains(r.Stdout+r.Stderr, "\x1b") {
		t.Errorf("an escape sequence reached the terminal: %q", r.Result)
	}
	database, err := os.ReadFile(run.Prefix + ".db")
	outputBytes := slices.Concat(database, []byte(r.ReadProfile(t).String()))
	if err != nil || bytes.Contains(outputBytes, []byte("hunter2")) || bytes.Contains(outputBytes, []byte("swordfish")) {
		t.Errorf("the outputs contain a secret, or reading the database failed: %v", err)
	}
}

func TestLaunchPreservesSignalDispositions(t *testing.T) {
	// Only signals 1 to 28 are compared: under make, a signal that glibc reserves is ignored, and env cannot reset it.
	for trap, expected := range map[string]string{"true": "0000000\n", "trap '' INT HUP": "0000003\n"} {
		run := recordWithWrapper(t, []string{"env", "--default-signal", "sh", "-c", trap + `; exec "$@"`, "sh"}, newWorldWritablePrefix(t), "--", "grep", "SigIgn", "/proc/self/status")
		if result := run.Wait(t); !regexp.MustCompile(`SigIgn:\t\w+` + expected).MatchString(result.Stdout) {
			t.Errorf("after %q, expected the ignored signals to end in %q: %v", trap, expected, result)
		}
	}

	run := tracetest.StartRecording(t, "--", "sh", "-c", `trap 'echo checkpoint' USR1; trap 'exit 7' TERM; echo started; while sleep 0.01; do :; done`)
	run.WaitForStdout(t, "started")
	run.Signal(t, syscall.SIGUSR1)
	run.WaitForStdout(t, "checkpoint")
	run.Signal(t, syscall.SIGTERM)
	if result := run.Wait(t); result.ExitStatus != 7 {
		t.Errorf("after SIGTERM, roctap ended with %v, expected the command's status 7", result)
	}
}

func TestRepeatedInterruptTerminatesBlockedTracer(t *testing.T) {
	c := newCopier(t, "load", "pause:ready")
	process := c.start(t)
	// Standard output is a full pipe, so writing the summary blocks.
	const blockStdout = `mkfifo "$0" && exec 1<>"$0" && head -c 65536 /dev/zero && exec "$@"`
	run := recordWithWrapper(t, []string{"sh", "-c", blockStdout, filepath.Join(t.TempDir(), "pipe")}, newWorldWritablePrefix(t), "-p", strconv.Itoa(process.PID))
	run.WaitForTracing(t)
	run.Signal(t, syscall.SIGINT)
	tracetest.WaitUntil(t, "the profile exists", func() bool { _, err := os.Stat(run.Prefix + ".pb.gz"); return err == nil })
	run.SignalUntilExit(t, syscall.SIGINT) // roctap ignores repeats within a second of the first
	if result := run.Wait(t); result.ExitStatus != 130 || !strings.Contains(result.Stderr, "interrupted again") {
		t.Errorf("roctap ended with %v, expected status 130 and a message about the repeated interrupt", result)
	}
}
