package guest

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

// LoadDRMModules loads the driver of the guest's bochs display, which creates /dev/dri/card0. Its buffers are
// managed by TTM, as amdgpu's are. Only a guest may call it.
func LoadDRMModules(t testing.TB) {
	t.Helper()
	if !IsGuest() {
		t.Fatal("LoadDRMModules must run in a guest")
	}
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	testbed.RequireNoError(t, err)
	kernel := Kernel{strings.Join(strings.Split(string(release), ".")[:2], ".")}
	moduleOrder, err := os.ReadFile(kernel.filePath("drm/order"))
	if err != nil {
		testbed.SkipMissingDependency(t, "the guest's DRM modules are needed, which `make test` unpacks: %v", err)
	}
	parameters := map[string]string{"drm_kms_helper": "fbdev_emulation=0"} // a console is slow to emulate
	for name := range strings.FieldsSeq(string(moduleOrder)) {
		image, err := os.ReadFile(kernel.filePath("drm/" + name + ".ko"))
		testbed.RequireNoError(t, err)
		if err := unix.InitModule(image, parameters[name]); err != nil && !errors.Is(err, unix.EEXIST) {
			t.Fatalf("load module %s: %v", name, err)
		}
	}
}
