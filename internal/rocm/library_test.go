package rocm

import (
	"bytes"
	"os"
	"testing"

	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/testbed"
)

func TestHIPMajorVersionWithUnversionedSONAME(t *testing.T) {
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		content, err := os.ReadFile(release.HIP)
		testbed.RequireNoError(t, err)
		file, err := elffile.New(bytes.NewReader(bytes.ReplaceAll(content, []byte("libamdhip64.so."), []byte("libamdhip64.so\x00"))))
		testbed.RequireNoError(t, err)
		if major := detectHIPMajor(file); major != release.Major || file.Soname() != "libamdhip64.so" {
			t.Errorf("%s has the major version %d, expected %d", file.Soname(), major, release.Major)
		}
	})
}
