package rocm

import (
	"regexp"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/probesite"
)

// API names the public function that a frame of a HIP, HSA or RCCL library executes, whether it is traced or not. Most
// exports tail-call their implementation through a dispatch table, so their own symbols are never on a stack.
type API struct {
	frames    *ehframe.Table
	functions map[uint64]APIFunction // by the start address of a function or of a cold part
}

// APIFunction is a public function of a runtime.
type APIFunction struct {
	Name  string
	State event.ThreadState // of a thread that is in the function
	// IsQuery is set if the function polls for completion. A watchdog thread also calls such functions.
	IsQuery bool
}

// NewAPI analyzes file. It returns nil if file is not a HIP, HSA or RCCL library.
func NewAPI(file *elffile.File) *API {
	if !IsRuntimeLibrary(file) {
		return nil
	}
	frames, err := ehframe.New(file)
	if err != nil {
		return nil // without a usable .eh_frame, the unwinder cannot reach the callers of file
	}
	type owner struct {
		name     string // empty if several exports have the same distance
		distance int
	}
	owners := map[uint64]owner{}
	sites, publicNamePattern := probesite.NewLibrary(file, frames), regexp.MustCompile(`^(hip[A-Z]|__hip[A-Z]|hsa_|[nr]ccl[A-Z])\w+$`)
	for name, address := range file.ExportedFunctions() {
		if !publicNamePattern.MatchString(name) {
			continue
		}
		for distance, start := range sites.ListParts(address) {
			switch previousOwner, found := owners[start]; {
			case !found || distance < previousOwner.distance:
				owners[start] = owner{name, distance}
			case distance == previousOwner.distance:
				owners[start] = owner{selectBaseName(name, previousOwner.name), distance}
			}
		}
	}

	if len(owners) == 0 {
		return nil // ROCTx
	}

	roles := map[string]event.Role{}
	for _, function := range Functions() {
		roles[function.Name] = function.Role
	}
	api := &API{frames: frames, functions: map[uint64]APIFunction{}}
	for start, owner := range owners {
		if owner.name != "" {
			api.functions[start] = newAPIFunction(owner.name, roles[owner.name])
		}
	}
	return api
}

// selectBaseName returns the name of which the other is a variant, or "". hipMemcpy_spt is a variant of hipMemcpy, and the
// deprecated hsa_signal_wait_acquire is one of hsa_signal_wait_scacquire.
func selectBaseName(firstName, secondName string) string {
	switch lowerName, higherName := min(firstName, secondName), max(firstName, secondName); {
	case strings.HasPrefix(higherName, lowerName):
		return lowerName
	case strings.Replace(higherName, "_sc", "_", 1) == lowerName:
		return higherName
	}
	return ""
}

// newAPIFunction classifies the function called name. role is empty if it is not traced.
func newAPIFunction(name string, role event.Role) APIFunction {
	baseName := strings.TrimSuffix(name, "_spt")
	function := APIFunction{Name: name, State: event.ThreadInRuntime}
	function.IsQuery = strings.HasSuffix(baseName, "Query") || strings.HasPrefix(name, "hsa_signal_load") || name == "ncclCommGetAsyncError"
	switch {
	case role == event.RoleCopy:
		function.State = event.ThreadInCopy
	case function.IsQuery, strings.HasSuffix(baseName, "Synchronize"), strings.Contains(name, "_signal_") && strings.Contains(name, "_wait"):
		function.State = event.ThreadInWait
	}
	return function
}

// FindFunction returns the public function in whose stack frame the instruction at address runs. It reports false for
// internal code, and for code that several public functions share.
func (a *API) FindFunction(address uint64) (APIFunction, bool) {
	start, _, ok := a.frames.FindFunction(address)
	function, found := a.functions[start]
	return function, ok && found
}
