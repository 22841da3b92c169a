package e2e

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// secretMarker is part of every secret in this file.
const secretMarker = "S3CR3T"

// secretsScript starts processes that have secrets in their arguments, titles and task names. Each loads the library
// $1, which puts it into the recording, and pauses until the end of standard input.
const secretsScript = `exec 3<&0
library=$1
start() { LD_PRELOAD=$library "$@" <&3 & }
code='import sys; sys.stdout.write("paused ready\n"); sys.stdout.flush(); sys.stdin.read()'
printf %s "$code" > job.py
echo 'echo paused ready; read -r line' > job.sh
start /usr/bin/python3 -uB -X S3CR3T -W ignore:S3CR3T job.py login S3CR3T -u user:S3CR3T -pS3CR3T --license S3CR3T \
	'https://example.invalid/?sig=S3CR3T' -H 'Cookie: S3CR3T' '{"id": "S3CR3T"}' DSN=S3CR3T
start /usr/bin/python3 -Bm job S3CR3T
start /usr/bin/python3 -uc "$code # S3CR3T" S3CR3T
start bash -euo pipefail job.sh S3CR3T
start sh -ec 'echo paused ready; read -r line # S3CR3T' S3CR3T
start perl -we '$| = 1; print "paused ready\n"; <STDIN> # S3CR3T'
start perl -we '$| = 1; $0 = "title S3CR3T"; print "paused ready\n"; <STDIN>'
start /lib64/ld-linux-x86-64.so.2 /bin/sh job.sh S3CR3T
start bash -c 'exec -a "renamed --key S3CR3T" sh job.sh'
wait`

// checkOutputsHaveNoSecret exports r in every format, and searches the bytes of every output for [secretMarker].
func checkOutputsHaveNoSecret(t *testing.T, r *tracetest.Recording) {
	t.Helper()
	for _, extension := range []string{".pprof", ".pftrace", ".csv", ".html", ".rocpd"} {
		runTool(t, tracetest.NewCommand(t, "export", r.Prefix+".db", "-o", r.Prefix+extension))
	}
	report := runTool(t, tracetest.NewCommand(t, "report", "--json", r.Prefix+".db"))
	checkNoSecret(t, "the printed output", []byte(r.Stdout+r.Stderr+report))
	paths, err := filepath.Glob(r.Prefix + "*")
	if err != nil || len(paths) < 7 {
		t.Fatalf("expected 2 recorded and 5 exported files, got %q, %v", paths, err)
	}
	for _, path := range paths {
		contents, err := os.ReadFile(path)
		testbed.RequireNoError(t, err)
		checkNoSecret(t, path, contents)
	}
}

// checkNoSecret fails the test if contents, after any gzip decompression, contains [secretMarker].
func checkNoSecret(t *testing.T, outputName string, contents []byte) {
	t.Helper()
	if reader, err := gzip.NewReader(bytes.NewReader(contents)); err == nil {
		contents, err = io.ReadAll(reader)
		testbed.RequireNoError(t, err)
	}
	if index := bytes.Index(contents, []byte(secretMarker)); index >= 0 {
		t.Errorf("%s contains a secret: %q", outputName, contents[max(index-60, 0):index+len(secretMarker)])
	}
}

func TestOnlyProgramsAndScriptsAreStored(t *testing.T) {
	c := newCopier(t)
	expected := []string{
		"/lib64/ld-linux-x86-64.so.2 /bin/sh job.sh", "/usr/bin/python3", "/usr/bin/python3 -m job", "/usr/bin/python3 job.py",
		"bash job.sh", "perl", "renamed", "sh", "title",
	}
	cmd := newShellCommand(secretsScript, c.libraryPath)
	cmd.Dir = t.TempDir()
	shell := testbed.StartCommand(t, cmd)
	for range expected {
		shell.WaitForPause(t, testbed.PointReady)
	}
	r := tracetest.AttachToWorkload(t, c.Workload, shell.PID, "-F", "0").StopRecording(t)
	var commands []string
	for _, process := range r.Processes {
		commands = append(commands, process.Command)
	}
	slices.Sort(commands)
	if diff := cmp.Diff(expected, commands); diff != "" {
		t.Errorf("stored commands (-expected +actual):\n%s", diff)
	}
	checkOutputsHaveNoSecret(t, r)
}

func TestLaunchedCommandIsStoredOnlyOnRequest(t *testing.T) {
	// The title is set after the process was inspected, and a thread inherits it.
	const title = "job " + secretMarker
	recordCopier := func(flags ...string) *tracetest.Recording {
		c := newCopier(t, "name:--api-key=hunter2", "name:copier", "load", "pause:ready", "name:"+title, "threads:1", "copy:3")
		run := tracetest.LaunchWorkload(t, c.Workload, flags...)
		run.WaitForPause(t, testbed.PointReady)
		return run.FinishRecording(t)
	}
	checkOutputsHaveNoSecret(t, recordCopier())

	r := recordCopier("--store-arguments")
	threadID := r.Copies()[0].Thread
	command, threadName := r.Process(threadID).Command, r.Thread(threadID).Name
	if !strings.Contains(command, "--api-key=*** ") || !strings.Contains(command, title) || threadName != title {
		t.Errorf("with --store-arguments, the command is %q and the thread name %q, expected a redacted API key in the command and the title in both", command, threadName)
	}
}

func TestServeAndDoctorOmitArgumentsInTitles(t *testing.T) {
	c := newCopier(t, "name:job "+secretMarker, "load", "pause:ready", "copy:3", "pause:done")
	process := c.start(t)
	pid := strconv.Itoa(process.PID)
	checkNoSecret(t, "doctor's output", []byte(tracetest.Start(t, "doctor", "-p", pid).Wait(t).Stdout))

	s := waitForServer(t, tracetest.Start(t, "serve", loopbackListenFlag, "-p", pid))
	process.Resume(t)
	var metrics string
	tracetest.WaitUntil(t, "the process's metrics", func() bool {
		_, metrics = fetchURL("http://" + s.address + "/metrics")
		return strings.Contains(metrics, `="job`)
	})
	checkNoSecret(t, "/metrics", []byte(metrics))
}
