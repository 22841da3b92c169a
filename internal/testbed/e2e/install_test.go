package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// newExternalModuleEnv returns the HEAD commit, and an environment in which the go command fetches roctap from this
// repository and other modules from the module cache. -trimpath lets it share the build cache from another directory.
func newExternalModuleEnv(t *testing.T) (env []string, commit string) {
	gitConfig := fmt.Sprintf("[safe]\ndirectory = *\n[url %q]\ninsteadOf = https://github.com/roctap/roctap\n", "file://"+testbed.RepositoryRoot())
	moduleCacheDirectory := strings.TrimSpace(testbed.RunCommand(t, "go", "env", "GOMODCACHE"))
	env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+writeTempFile(t, "gitconfig", gitConfig), "GIT_ALLOW_PROTOCOL=file",
		"CGO_ENABLED=0", "GOFLAGS=-trimpath -modcacherw -buildvcs=false", "GOTOOLCHAIN=local", "GOSUMDB=off",
		"GOPROXY=file://"+moduleCacheDirectory+"/cache/download", "GONOPROXY=github.com/roctap/roctap")
	return env, strings.TrimSpace(runToolInDirectory(t, testbed.RepositoryRoot(), env, "git", "rev-parse", "HEAD"))
}

func runToolInDirectory(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	cmd := newToolCommand(t, name, args...)
	cmd.Dir, cmd.Env = dir, env
	return runTool(t, cmd)
}

// assertCommandRecords appends a workload to the command line that buildCommandLine returns, runs it, and checks
// the recording.
func assertCommandRecords(t *testing.T, buildCommandLine func(prefix, sysroot string) []string) {
	t.Helper()
	w, dir := testbed.NewestRelease(t).NewScriptWorkload(t, newUploadScript(17, 4096)), t.TempDir()
	argv := append(buildCommandLine("run", w.Sysroot.Dir), w.Argv()...)
	runToolInDirectory(t, dir, nil, argv[0], argv[1:]...)
	tracetest.LoadRecording(t, filepath.Join(dir, "run")).RequireCalls(t, w.ReadCalls(t))
}

func assertRoctapWorks(t *testing.T, binary, commit string) {
	t.Helper()
	if version := testbed.RunCommand(t, binary, "version"); !strings.Contains(version, "commit "+commit[:12]) {
		t.Errorf("roctap version printed %q, expected the commit %s", version, commit)
	}
	assertCommandRecords(t, func(prefix, sysroot string) []string {
		return []string{binary, "record", "-o", prefix, "--sysroot", sysroot, "--"}
	})
}

func TestInstallFromPackages(t *testing.T) {
	testbed.RequireRoot(t)
	newToolCommand(t, filepath.Join(testbed.RepositoryRoot(), ".build/nfpm/bin/nfpm"))
	env, commit := newExternalModuleEnv(t)
	distDirectory := t.TempDir()
	runToolInDirectory(t, testbed.RepositoryRoot(), env, "make", "dist", "DIST="+distDirectory, "BINARY="+filepath.Join(t.TempDir(), "roctap"))
	findArtifact := func(pattern string) string {
		artifactPaths, _ := filepath.Glob(filepath.Join(distDirectory, pattern))
		if len(artifactPaths) != 1 {
			t.Fatalf("pattern %s matches %q, expected one file", pattern, artifactPaths)
		}
		return artifactPaths[0]
	}

	for _, listCommand := range [][]string{
		{"tar", "-tf", findArtifact("*.tar.gz")}, {"dpkg-deb", "--contents", findArtifact("*.deb")},
		{"rpm", "--dbpath", t.TempDir(), "--query", "--list", "--package", findArtifact("*.rpm")},
	} {
		listing := runToolInDirectory(t, distDirectory, nil, listCommand[0], listCommand[1:]...)
		for _, expected := range []string{
			"bin/roctap", "man1/roctap.1.gz", "bash-completion/completions/roctap", "/_roctap", "/roctap.fish", "/roctap.service",
			"/LICENSE", "/LICENSE.uplot",
		} {
			if !strings.Contains(listing, expected+"\n") {
				t.Errorf("package %s does not contain %s:\n%s", listCommand[len(listCommand)-1], expected, listing)
			}
		}
	}

	installRoot := t.TempDir()
	testbed.RequireNoError(t, os.MkdirAll(filepath.Join(installRoot, "var/lib/dpkg"), 0o755))
	runToolInDirectory(t, installRoot, nil, "dpkg", "--root", installRoot, "--log", os.DevNull, "--install", findArtifact("*.deb"))
	assertRoctapWorks(t, filepath.Join(installRoot, "usr/bin/roctap"), commit)
}

// Both subtests build the HEAD commit, not the working tree.
func TestInstallFromGit(t *testing.T) {
	testbed.RequireRoot(t)
	env, commit := newExternalModuleEnv(t)
	dir := t.TempDir()
	env = append(env, "GOMODCACHE="+t.TempDir(), "GOBIN="+dir)

	t.Run("command", func(t *testing.T) {
		runToolInDirectory(t, dir, env, "go", "install", "github.com/roctap/roctap/cmd/roctap@"+commit)
		assertRoctapWorks(t, filepath.Join(dir, "roctap"), commit)
	})
	t.Run("library", func(t *testing.T) {
		testbed.RequireNoError(t, os.CopyFS(dir, os.DirFS("testdata/library")))
		runToolInDirectory(t, dir, env, "go", "mod", "init", "example.com/library")
		runToolInDirectory(t, dir, env, "go", "mod", "edit", "-require", "github.com/roctap/roctap@"+commit)
		runToolInDirectory(t, dir, env, "go", "build", "-mod=mod", ".")
		assertCommandRecords(t, func(prefix, sysroot string) []string { return []string{filepath.Join(dir, "library"), prefix, sysroot} })
	})
}
