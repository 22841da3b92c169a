package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

func TestRecordingWriterReportsNewPaths(t *testing.T) {
	for script, expectedPrefix := range map[string]string{
		"echo foreign >new; mv new out/run.db": "out/run-*", "mv out old; mkdir out": "old/run", "rm -r out": "run-*",
	} {
		t.Run(expectedPrefix, func(t *testing.T) {
			directory, expectedUID := t.TempDir(), os.Geteuid()
			t.Chdir(directory)
			testbed.RequireNoError(t, os.Mkdir("out", 0o700))
			if expectedUID == 0 {
				expectedUID = 65534
				t.Setenv("SUDO_UID", "65534")
				t.Setenv("SUDO_GID", "65534")
				testbed.RequireNoError(t, exec.CommandContext(t.Context(), "chown", "-R", "65534", filepath.Dir(directory)).Run())
			}
			var stdout, stderr strings.Builder
			writer, err := newRecordingWriter("out/run", &stderr)
			if err == nil {
				err = writer.createDatabase()
			}
			testbed.RequireNoError(t, err)
			testbed.RequireNoError(t, eventtest.GenerateStream(1, 20, writer))
			testbed.RequireNoError(t, exec.CommandContext(t.Context(), "sh", "-ec", script).Run())
			testbed.RequireNoError(t, writer.close(nil))
			writer.printSummary(&stdout)

			paths, _ := filepath.Glob(expectedPrefix + ".*")
			if len(paths) != 2 || !strings.Contains(stderr.String(), "is saved as "+filepath.Join(directory, paths[0])) {
				t.Fatalf("the directory contains %q and stderr is %q, expected two files and the database's new name", paths, &stderr)
			}
			for _, path := range paths {
				var stat syscall.Stat_t
				testbed.RequireNoError(t, syscall.Stat(path, &stat))
				loadedProfile, err := readProfile(path)
				testbed.RequireNoError(t, err)
				if int(stat.Uid) != expectedUID || stat.Mode&0o777 != 0o600 || len(loadedProfile.Sample) == 0 || !strings.Contains(stdout.String(), path) {
					t.Errorf("%s has UID %d, mode %o and %d samples, with the summary %q; expected the user's UID, mode 600, samples and its path", path, stat.Uid, stat.Mode, len(loadedProfile.Sample), &stdout)
				}
			}
		})
	}
}
