// Package guest runs tests isolated from the host: on Debian's kernels in QEMU, or in a PID namespace.
//
// A guest has two CPUs with settable frequencies, cgroup2 and overlayfs, and no network device. It mounts the
// host's file system read-only, with a private /tmp and /dev/shm.
package guest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
)

// IsGuest reports whether this process runs in a guest.
func IsGuest() bool { return os.Getenv(isolationVariable) == inGuest }

// Kernel is a kernel that `make test` has unpacked.
type Kernel struct {
	Series string // such as "6.1"
}

// RequireKernels returns the kernels that roctap is tested on. 6.1 has no uprobe_multi.
func RequireKernels(t testing.TB) []Kernel {
	t.Helper()
	if IsGuest() {
		t.Fatal("guests cannot be nested: exclude this test from the -test.run pattern")
	}
	testbed.SkipInShortMode(t, "a guest")
	kernels := []Kernel{{"6.1"}, {"6.12"}}
	for _, k := range kernels {
		if _, err := os.Stat(k.filePath("vmlinux")); err != nil {
			testbed.SkipMissingDependency(t, "Debian's kernel %s is needed, which `make test` unpacks: %v", k.Series, err)
		}
	}
	return kernels
}

// Run calls [Kernel.Run] with pattern in a parallel subtest for each kernel. They start when the calling test returns.
func Run(t *testing.T, pattern string) {
	t.Helper()
	for _, k := range RequireKernels(t) {
		t.Run("linux"+k.Series, func(t *testing.T) {
			t.Parallel()
			k.Run(t, pattern)
		})
	}
}

// Run boots the kernel once and runs, as root, the tests of the current binary that match a -test.run pattern.
// It logs their output, and fails unless at least one ran and none failed. If one skips, it calls [testbed.SkipMissingDependency].
//
// The guest cannot build: first call [testbed.PopulateCache] and [testbed.BuildRoctap] for what its tests need.
func (k Kernel) Run(t *testing.T, pattern string) {
	t.Helper()
	reportResult(t, "on Linux "+k.Series, k.bootAndRun(t, pattern))
}

func (k Kernel) filePath(name string) string {
	return filepath.Join(testbed.RepositoryRoot(), ".build", "linux"+k.Series, name)
}

func (k Kernel) bootAndRun(t *testing.T, pattern string) error {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout+bootTimeout)
	defer cancel()

	jobDir := t.TempDir()
	if err := writeJob(jobDir, pattern); err != nil {
		return err
	}
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64",
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		// With a thread for each CPU, a guest can panic or freeze when its kernel patches itself, as for a tracepoint.
		"-accel", "tcg,thread=single",
		"-machine", "pc", "-smp", "2", "-m", "3G",
		"-cpu", "EPYC", // acpi-cpufreq refuses the family of the default model
		"-device", "bochs-display", // for [LoadDRMModules]
		"-acpitable", "file="+k.filePath("pstates.aml"),
		"-kernel", k.filePath("vmlinux"), "-initrd", k.filePath("initrd"),
		"-append", kernelOptions+` JOB="`+jobDir+`"`,
		"-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
		"-serial", "file:/dev/stderr", // the kernel's console
		"-serial", "stdio", // the job's output
	)
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return runAndParse(t, qemu)
}

// The emulated TSC ignores the P-state. Unless kernelOptions marks it as reliable, the kernel falls back to the slow HPET.
const kernelOptions = "console=ttyS0 quiet panic=-1 oops=panic mitigations=off cryptomgr.notests no_timer_check " +
	"tsc=reliable initcall_blacklist=cpufreq_register_tsc_scaling"

// writeJob writes the files that init.sh reads to jobDir.
func writeJob(jobDir, pattern string) error {
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	testArgv, err := buildTestCommand(pattern)
	if err != nil {
		return err
	}
	command := append([]string{
		"--ignore-environment", "--chdir=" + dir,
		isolationVariable + "=" + inGuest, "HOME=/tmp", "CI=" + os.Getenv("CI"), "PATH=" + os.Getenv("PATH"),
	}, testArgv...)

	downloadPaths, err := filepath.Glob(filepath.Join(testbed.RepositoryRoot(), ".build", "*"))
	if err != nil {
		return err
	}
	var mounts strings.Builder
	for _, path := range append(downloadPaths, filepath.Dir(testArgv[0]), testbed.RepositoryRoot()+"/../shared", testbed.RepositoryRoot()) {
		if path, err := filepath.EvalSymlinks(path); err == nil && !strings.HasPrefix(path, testbed.RepositoryRoot()+"/") {
			mounts.WriteString(path + "\n")
		}
	}
	if err := os.WriteFile(filepath.Join(jobDir, "keep"), []byte(mounts.String()), 0o600); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(jobDir, "command"), []byte(strings.Join(command, "\x00")+"\x00"), 0o600)
}
