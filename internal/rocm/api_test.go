package rocm

import (
	"os"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/testbed"
)

// assertAPIStates checks that the library at path classifies its exports as in expectedStates. If hasDispatchTable is
// set, it also checks that each names code other than its stub.
func assertAPIStates(t *testing.T, path string, hasDispatchTable bool, expectedStates map[string]event.ThreadState) {
	t.Helper()
	handle, err := os.Open(path)
	testbed.RequireNoError(t, err)
	defer handle.Close()
	file, err := elffile.New(handle)
	testbed.RequireNoError(t, err)
	api := NewAPI(file)
	partCounts := map[string]int{}
	for _, function := range api.functions {
		partCounts[function.Name]++
	}
	for name, expectedState := range expectedStates {
		symbol, _ := file.LookupExport(name)
		if function, _ := api.FindFunction(symbol.Address); function.Name != name || function.State != expectedState {
			t.Errorf("FindFunction at %s in %s returned %+v, expected that name and the state %q", name, path, function, expectedState)
		}
		if hasDispatchTable && partCounts[name] < 2 {
			t.Errorf("%s in %s names %d functions, expected at least its stub and its implementation", name, path, partCounts[name])
		}
	}
}

func TestAPINamesAndClassifiesFunctions(t *testing.T) {
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		assertAPIStates(t, release.HIP, release.Major >= 6, map[string]event.ThreadState{
			"hipFree": event.ThreadInRuntime, "hipLaunchKernel": event.ThreadInRuntime, "hipStreamWaitEvent": event.ThreadInRuntime,
			"hipMemcpy": event.ThreadInCopy, "hipEventQuery": event.ThreadInWait, "hipDeviceSynchronize": event.ThreadInWait,
		})
		assertAPIStates(t, release.HSA, true, map[string]event.ThreadState{
			"hsa_init": event.ThreadInRuntime, "hsa_memory_copy": event.ThreadInCopy, "hsa_signal_wait_scacquire": event.ThreadInWait,
		})
	})
	t.Run("RCCL", func(t *testing.T) {
		assertAPIStates(t, testbed.RequireRCCL(t), true, map[string]event.ThreadState{
			"ncclAllReduce": event.ThreadInRuntime, "ncclGroupEnd": event.ThreadInRuntime, "ncclCommGetAsyncError": event.ThreadInWait,
		})
	})
}
