package rocm

import (
	"bytes"
	"path"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/probe"
)

// submissionFunction is the name of one of HSA's linear asynchronous copies, and a prefix of the other's.
const submissionFunction = "hsa_amd_memory_async_copy"

// IsSubmission reports whether f is one of HSA's linear asynchronous copies. The rectangular one is not: HIP expects HSA to
// reject some of those, so their status is always needed.
func (f *Function) IsSubmission() bool {
	return f.Name == submissionFunction || f.Name == submissionFunction+"_on_engine"
}

// EntryGroup returns the group of the function's entry uprobe.
func (f *Function) EntryGroup() probe.Group {
	if f.Role == "" && (f.Effect == RecordsEvent || f.Effect == InvalidatesEvents || f.Effect == MakesStreamWait) {
		return probe.GroupEvents
	}
	if f.Role == event.RoleCopy || f.Role == event.RoleFill || f.Role == event.RoleWait {
		return probe.GroupWindowed
	}
	return probe.GroupPermanent
}

// mergeExitGroups returns the group of an exit uprobe that is needed whenever group or otherGroup is attached.
func mergeExitGroups(group, otherGroup probe.Group) probe.Group {
	isWindowed := func(g probe.Group) bool { return g == probe.GroupWindowed || g == probe.GroupSubmissionExits }
	switch {
	case group == otherGroup:
		return group
	case isWindowed(group) && isWindowed(otherGroup):
		return probe.GroupWindowed
	}
	return probe.GroupPermanent
}

// exitGroup returns the group of the exit uprobes that the function shares with no function of another group.
func (f *Function) exitGroup() probe.Group {
	if f.IsSubmission() {
		return probe.GroupSubmissionExits
	}
	return f.EntryGroup()
}

// NamesSubmission reports whether file, at filePath, may call a function for which [Function.IsSubmission] holds: it imports one,
// or has its name as a string for dlsym. It is false for ROCm's runtimes, and for its profilers, which only wrap those functions.
func NamesSubmission(file *elffile.File, filePath string) bool {
	name := path.Base(filePath)
	if IsRuntimeLibrary(file) || strings.HasPrefix(name, "librocprofiler") || strings.HasPrefix(name, "libroctracer") {
		return false
	}
	// A larger .rodata belongs to a framework or a kernel library, and reading it would load the target's file system.
	for sectionName, maxSize := range map[string]int{".dynstr": 32 << 20, ".rodata": 4 << 20} {
		if section, found := file.LookupSection(sectionName); found {
			if contents, _ := section.ReadContents(maxSize); bytes.Contains(contents, []byte(submissionFunction)) {
				return true
			}
		}
	}
	return false
}
