package guest

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
)

// IsIsolated reports whether this process runs in a guest or under [RunInNamespace], where every visible process
// belongs to the test.
func IsIsolated() bool { return os.Getenv(isolationVariable) != "" }

// NamespaceCommand returns a command that runs name as PID 1 of a new PID namespace, with its own /proc.
// Signals sent to its Process reach the program itself, and its descendants are killed when it exits.
func NamespaceCommand(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	testbed.RequireRoot(t)
	shell := []string{"-c", `mount -t proc proc /proc && exec "$@"`, "sh", name}
	cmd := exec.CommandContext(t.Context(), "sh", append(shell, args...)...)
	// With Unshareflags, Go also makes every mount private, so the host's /proc is unaffected.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	return cmd
}

// RunInNamespace is like [Kernel.Run], but runs the tests on the host's kernel under a [NamespaceCommand].
func RunInNamespace(t *testing.T, pattern string) {
	t.Helper()
	testArgv, err := buildTestCommand(pattern)
	testbed.RequireNoError(t, err)
	cmd := NamespaceCommand(t, testArgv[0], testArgv[1:]...)
	cmd.Env = os.Environ()
	if !IsIsolated() {
		cmd.Env = append(cmd.Env, isolationVariable+"="+inNamespace)
	}
	reportResult(t, "in a PID namespace", runAndParse(t, cmd))
}
