package rocm

import (
	"testing"

	"github.com/roctap/roctap/internal/probe"
)

// A row that needs a pointer on the stack to be dereferenced panics. That must happen here, and not while tracing.
func TestFunctionTableRowsFitSite(t *testing.T) {
	seenNames := map[string]bool{}
	for _, f := range Functions() {
		if seenNames[f.Name] {
			t.Errorf("function %s has two rows in the table, expected one", f.Name)
		}
		seenNames[f.Name] = true
		for _, hipMajor := range []int{5, 6} {
			f.setArgumentLayout(new(probe.Site), 0, hipMajor)
		}
	}
}

func TestFunctionsFitSiteBitmap(t *testing.T) {
	if functionCount, maxFunctionCount := len(Functions()), 8*len(probe.Site{}.Functions); functionCount > maxFunctionCount {
		t.Errorf("there are %d functions, but MAX_FUNCTIONS in bpf/site.h is %d", functionCount, maxFunctionCount)
	}
}

func TestFunctionHasStreamAndIsLinear(t *testing.T) {
	type traits struct{ hasStream, isLinear bool }
	got := map[string]traits{}
	for _, f := range Functions() {
		got[f.Name] = traits{f.HasStream(), f.IsLinear()}
	}
	for name, expected := range map[string]traits{
		"hipMemcpy":                      {true, true},
		"hipMemcpy2DAsync_spt":           {true, false},
		"hipExtMemcpyBatchAsync":         {true, false},
		"hipMemcpyWithAttributesAsync":   {true, false},
		"hipEventSynchronize":            {false, true},
		"hipDeviceSynchronize":           {false, true},
		"hsa_amd_memory_async_copy":      {false, true},
		"hsa_amd_memory_async_copy_rect": {false, false},
	} {
		if got[name] != expected {
			t.Errorf("%s has the traits %+v, expected %+v", name, got[name], expected)
		}
	}
}
