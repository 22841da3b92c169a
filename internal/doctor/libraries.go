package doctor

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/target"
)

// Library is a HIP or HSA library.
type Library struct {
	Path      string     `json:"path"`
	BuildID   string     `json:"build_id"`
	Functions []Function `json:"functions"`
	// Wrapped names the functions whose dispatch table slots hold another tool's wrapper in the process.
	Wrapped []string `json:"wrapped,omitempty"`
}

// Function describes the probe sites of a traced function.
type Function struct {
	Name  string `json:"name"`
	Entry *Site  `json:"entry"` // nil if the function cannot be probed
	Exits []Site `json:"exits"`
	// Complete is set if every return path executes one of Exits.
	Complete bool `json:"complete"`
}

// Site is a probed instruction, identified by its offset in the library.
type Site struct {
	Offset uint64 `json:"offset"`
	Fast   bool   `json:"fast"` // the kernel emulates the instruction, at a tenth of the cost of single-stepping
}

func (s Site) String() string {
	if s.Fast {
		return fmt.Sprintf("%#x", s.Offset)
	}
	return fmt.Sprintf("%#x (slow)", s.Offset)
}

func (f *Function) formatName() string {
	if name := demangle.Filter(f.Name, demangle.NoParams); name != f.Name {
		return name + " (C++)"
	}
	return f.Name
}

func (f *Function) formatEntry() string {
	if f.Entry == nil {
		return "none"
	}
	return f.Entry.String()
}

func (f *Function) formatExits() string {
	switch {
	case len(f.Exits) == 0:
		return "none"
	case len(f.Exits) == 1 && f.Complete:
		return f.Exits[0].String()
	}
	slowCount := len(slices.DeleteFunc(slices.Clone(f.Exits), func(s Site) bool { return s.Fast }))
	summary := fmt.Sprintf("%d fast, %d slow", len(f.Exits)-slowCount, slowCount)
	if !f.Complete {
		summary += ", some missing"
	}
	return summary
}

// checkInstalledLibraries adds the HIP and HSA libraries in LD_LIBRARY_PATH, ROCM_PATH and the standard directories.
func (r *Report) checkInstalledLibraries() {
	cache := objfile.NewCache()
	defer cache.Close()
	directories := append(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")),
		cmp.Or(os.Getenv("ROCM_PATH"), "/opt/rocm")+"/lib", "/opt/rocm*/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib")
	for _, directory := range directories {
		for _, name := range []string{"libamdhip64.so*", "libhsa-runtime64.so*"} {
			paths, _ := filepath.Glob(filepath.Join(directory, name)) // a malformed pattern matches nothing
			for _, path := range paths {
				path, _ = filepath.Abs(path)
				if file, err := cache.AcquirePath(os.Getpid(), path); err == nil {
					r.addLibrary(file, nil)
				}
			}
		}
	}
	if len(r.Libraries) == 0 {
		r.addCheck("ROCm", Unknown, "not found in the standard directories", "containers and PyTorch bundle their own copy: check a process with -p")
	}
}

// checkProcess checks access to the process pid, and adds its ROCm libraries and Python interpreters.
func (r *Report) checkProcess(pid int) error {
	cache := objfile.NewCache()
	defer cache.Close()
	process, err := target.InspectProcess(pid, cache)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%d (%s)", process.PID, process.Name)
	if process.InnerPID != 0 && process.InnerPID != process.PID {
		name += fmt.Sprintf(", which is %d in its own namespace", process.InnerPID)
	}
	switch {
	case process.ReadError != nil:
		r.addCheck("process", Failed, name+": "+process.ReadError.Error(), sudoRemediation)
	case process.HasLeaderExited:
		r.addCheck("process", Limited, name+" is running after its main thread exited", "its probes will slow the other users of its libraries too")
	default:
		r.addCheck("process", OK, name, "")
	}

	for _, file := range process.Files {
		r.addLibrary(file.Object, file.Image)
		if python, err := file.Python(); python != nil {
			r.addCheck("Python", OK, file.Path, "")
		} else if err != nil {
			r.addCheck("Python", Limited, err.Error(), "stacks will have native frames only")
		}
	}
	for _, remapped := range process.RemappedTexts {
		r.addCheck("remapped text", Limited, "the process "+remapped.String(), "start it without the huge-page loader")
	}
	if len(r.Libraries) == 0 && process.ReadError == nil {
		r.addCheck("ROCm", Failed, "the process has loaded neither HIP nor HSA",
			"check the process that uses the GPU; record follows descendants, and waits for a library")
	}
	return nil
}

// addLibrary adds file if it is a ROCm library that is not yet in the report. image reads the library's
// mapping in a process, and is nil for an installed library.
func (r *Report) addLibrary(file *objfile.Object, image io.ReaderAt) {
	if file.ROCm() == nil || slices.ContainsFunc(r.Libraries, func(l Library) bool { return l.Path == file.Path }) {
		return
	}
	file.ROCm().Resolve(image)
	library := Library{Path: file.Path, BuildID: cmp.Or(file.ELF.BuildID(), "unknown"), Wrapped: file.ROCm().WrappedFunctions(image)}
	var unprobedNames []string
	for _, export := range file.ROCm().Exports() {
		library.Functions = append(library.Functions, newFunction(&export))
		if export.Entry == nil {
			unprobedNames = append(unprobedNames, export.Function.Name)
		}
	}
	slices.SortFunc(library.Functions, func(a, b Function) int { return strings.Compare(a.Name, b.Name) })
	r.Libraries = append(r.Libraries, library)

	runtimeName := file.ROCm().Name()
	if unprobedNames != nil {
		r.addCheck(runtimeName, Limited, file.Path+" has no probe site for "+joinNames(unprobedNames), "please report this, with the library's version")
	} else {
		r.addCheck(runtimeName, OK, fmt.Sprintf("%s, %d functions", file.Path, len(library.Functions)), "")
	}
	if library.Wrapped != nil {
		r.addCheck(runtimeName+" dispatch", OK, fmt.Sprintf("the table is wrapped, as by a profiler, for %d of these functions; they are still traced", len(library.Wrapped)), "")
	}
}

func newFunction(export *rocm.Export) Function {
	f := Function{Name: export.Function.Name, Exits: []Site{}, Complete: export.Body.IsComplete}
	if entry := cmp.Or(export.Body.InnerEntry, export.Entry); entry != nil {
		f.Entry = &Site{entry.Offset, entry.IsFast}
	}
	for _, exit := range export.Body.Exits {
		f.Exits = append(f.Exits, Site{exit.Offset, exit.IsFast})
	}
	return f
}
