package testbed

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// A buildRule describes how to build one cached file, .build/testbed/GROUP/KEY/NAME.
type buildRule struct {
	group, name string
	inputs      []string // the files whose content is part of the cache key
	flags       []string // the other parts of the cache key
	build       func(outputPath string) error
}

// getOrBuild returns the path of the rule's output, and builds it on a cache miss.
// A cache hit writes and runs nothing, so it works on a read-only file system without compilers.
func (r buildRule) getOrBuild() (string, error) {
	key, err := r.computeKey()
	if err != nil {
		return "", err
	}
	groupDir := filepath.Join(RepositoryRoot(), ".build", "testbed", r.group)
	path := filepath.Join(groupDir, key, r.name)
	if pathExists(path) {
		return path, nil
	}

	if err := makeReadableDir(groupDir); err != nil {
		return "", err
	}
	lock, err := os.Open(groupDir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", groupDir, err)
	}
	if pathExists(path) {
		return path, nil
	}
	removeOldBuilds(groupDir)
	if err := makeReadableDir(filepath.Dir(path)); err != nil {
		return "", err
	}
	partialPath := path + ".partial"
	if err := r.build(partialPath); err != nil {
		return "", errors.Join(err, os.RemoveAll(filepath.Dir(path)))
	}
	return path, errors.Join(os.Chmod(partialPath, 0o755), os.Rename(partialPath, path))
}

func (r buildRule) computeKey() (string, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", r.flags)
	for _, input := range r.inputs {
		content, err := os.ReadFile(input)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(hash, "%q %d ", input, len(content))
		hash.Write(content)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}

// removeOldBuilds deletes the builds in groupDir that are over a day old. A running test may use newer ones.
func removeOldBuilds(groupDir string) {
	builds, _ := os.ReadDir(groupDir)
	for _, build := range builds {
		if info, err := build.Info(); err == nil && time.Since(info.ModTime()) > 24*time.Hour {
			_ = os.RemoveAll(filepath.Join(groupDir, build.Name())) // fails for another user's build
		}
	}
}

// makeReadableDir creates dir and its ancestors with mode 0755, regardless of the umask.
func makeReadableDir(dir string) error {
	if pathExists(dir) {
		return nil
	}
	if err := makeReadableDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

func pathExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func runCommand(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
