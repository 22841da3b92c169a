package probe

import (
	"errors"
	"os"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/guest"
)

func TestProgramsPassVerifier(t *testing.T) {
	testbed.RequireRoot(t)
	probes, err := Load(false)
	if err == nil {
		defer probes.Close()
		threadPrograms := probes.NewThreadPrograms()
		defer threadPrograms.Close()
		err = errors.Join(probes.EnableTracing(), threadPrograms.LoadPrograms(true), listOwnDeviceMappings())
	}
	if verifierErr, ok := errors.AsType[*ebpf.VerifierError](err); ok {
		t.Fatalf("the verifier rejected a program: %v\n%-30v", err, verifierErr)
	} else if err != nil {
		t.Fatal(err)
	}
}

func TestProgramsPassVerifierOnOlderKernels(t *testing.T) {
	guest.Run(t, "^TestProgramsPassVerifier$")
}

// A failed startup calls Close while the larger programs are still being verified.
func TestCloseDuringVerificationLeaksNoDescriptor(t *testing.T) {
	testbed.RequireRoot(t)
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // finalizers would close leaked descriptors
	probes, err := Load(false)
	testbed.RequireNoError(t, err)
	probes.Close()

	self, err := procfs.Self()
	testbed.RequireNoError(t, err)
	descriptors, err := self.FileDescriptorTargets()
	testbed.RequireNoError(t, err)
	for _, target := range descriptors {
		if strings.HasPrefix(target, "anon_inode:bpf") {
			t.Errorf("descriptor %s is open after Close", target)
		}
	}
}

func listOwnDeviceMappings() error {
	var placement PlacementProbe
	defer placement.Close()
	_, err := placement.ListDeviceMappings(os.Getpid())
	return err
}
