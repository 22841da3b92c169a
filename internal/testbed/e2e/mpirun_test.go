package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// newMpirunCommand returns a command that runs argv under mpirun with flags.
func newMpirunCommand(t testing.TB, flags string, argv ...string) *exec.Cmd {
	t.Helper()
	cmd := newToolCommand(t, "mpirun",
		append(strings.Fields("--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca plm isolated "+flags), argv...)...)
	// mpirun listens on every interface, so it runs in a network namespace that has only loopback.
	cmd = newToolCommand(t, "unshare", append([]string{"--net", "sh", "-c", `busybox ip link set lo up && exec "$@"`, "sh"}, cmd.Args...)...)
	cmd.Env = append(os.Environ(), "HWLOC_COMPONENTS=-gl,-opencl")
	return cmd
}

func TestMpirunReportGroupsByRank(t *testing.T) {
	testbed.RequireRoot(t)
	w := testbed.NewestRelease(t).NewScriptWorkload(t, newUploadScript(31, 4096))
	cmd := newMpirunCommand(t, "-n 4 --mca btl self",
		append([]string{testbed.BuildRoctap(t), "record", "--sysroot", w.Sysroot.Dir, "--"}, w.Argv()...)...)
	cmd.Dir = t.TempDir()
	runTool(t, cmd)

	databasePaths, _ := filepath.Glob(filepath.Join(cmd.Dir, "*.db"))
	var ranks []string
	for _, databasePath := range databasePaths {
		recording := tracetest.LoadRecording(t, strings.TrimSuffix(databasePath, ".db"))
		if len(recording.Copies()) == 0 {
			t.Fatalf("recording %s has no copies; its notices are %v", databasePath, recording.Notices)
		}
		p := recording.Process(recording.Copies()[0].Thread)
		recording.RequireCalls(t, slices.DeleteFunc(w.ReadCalls(t), func(c testbed.ExpectedCall) bool { return c.PID != p.PID }))
		if ranks = append(ranks, p.Rank); !strings.Contains(databasePath, "-rank"+p.Rank+"-") {
			t.Errorf("recording %s contains rank %q, expected the rank in its name", databasePath, p.Rank)
		}
	}
	if slices.Sort(ranks); fmt.Sprint(ranks) != "[0 1 2 3]" {
		t.Fatalf("got the ranks %q in %q, expected 0 to 3", ranks, databasePaths)
	}

	type rankGroup struct {
		Name          string
		Copies, Bytes int
	}
	var report struct{ Groups struct{ Rank []rankGroup } }
	result := tracetest.Start(t, append([]string{"report", "--json"}, databasePaths...)...).Wait(t)
	expected := []rankGroup{{"0", 31, 31 * 4096}, {"1", 31, 31 * 4096}, {"2", 31, 31 * 4096}, {"3", 31, 31 * 4096}}
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || !slices.Equal(report.Groups.Rank, expected) {
		t.Errorf("the report has the ranks %v (parse error: %v), expected 0 to 3: %s", report.Groups.Rank, err, result.Stderr)
	}
}
