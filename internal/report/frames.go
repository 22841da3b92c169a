package report

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/roctap/roctap/event"
)

// Location is a source line, or a function in a module.
type Location struct {
	Function string `json:"function"`
	File     string `json:"file,omitempty"` // the source file, or the module's path if there is no line
	Line     int    `json:"line,omitzero"`
}

func (l Location) String() string {
	switch {
	case l.File == "":
		return l.Function
	case l.Line == 0:
		return fmt.Sprintf("%s (%s)", l.Function, filepath.Base(l.File))
	}
	return fmt.Sprintf("%s (%s:%d)", l.Function, filepath.Base(l.File), l.Line)
}

func newLocation(frame event.Frame) Location {
	if frame.File == "" {
		return Location{Function: frame.Function, File: frame.Module.Path}
	}
	return Location{frame.Function, frame.File, frame.Line}
}

func compareLocations(a, b Location) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Function, b.Function))
}

// CallSite identifies a call site.
type CallSite struct {
	Location
	Via    Location `json:"via,omitzero"` // the Python line in a framework that the site called
	Called string   `json:"called"`       // the runtime's function, or else the library function that the site called, if any
}

func (s CallSite) String() string {
	if s.Via.Function != "" {
		return s.Location.String() + " via " + s.Via.String()
	}
	return s.Location.String()
}

// noStackName is the function of the call site of an event that has no stack.
const noStackName = "[no stack]"

// HasStack reports whether the location of s is derived from a stack.
func (s CallSite) HasStack() bool { return s.Function != noStackName }

// Describe returns the called function, if any, followed by the site.
func (s CallSite) Describe() string {
	switch {
	case s.Called == "":
		return s.String()
	case !s.HasStack():
		return s.Called
	}
	return s.Called + " in " + s.String()
}

func compareCallSites(a, b CallSite) int {
	return cmp.Or(compareLocations(a.Location, b.Location), compareLocations(a.Via, b.Via), cmp.Compare(a.Called, b.Called))
}

// FormatCallSite returns the name of the call site in frames as a report shows it, or "" if frames is empty.
func FormatCallSite(frames []event.Frame) string {
	if len(frames) == 0 {
		return ""
	}
	return summarizeStack(frames).String()
}

const maxCallers = 4

// callPath is a call site with its nearest callers.
type callPath struct {
	CallSite
	callers [maxCallers]Location
}

func (c *callPath) listCallers() []Location {
	return slices.DeleteFunc(slices.Clone(c.callers[:]), func(l Location) bool { return l.Function == "" })
}

// stackSummary is what a report retains of a stack's frames.
type stackSummary struct {
	callPath
	isViaFramework    bool // Via is in PyTorch or the standard library
	isInCommunication bool // see [isCommunicationFrame]
	isCompiling       bool // see [isCompilerFrame]
}

// summarizeStack returns the summary of frames, which must not be empty. Its Called is the native function that the site called.
func summarizeStack(frames []event.Frame) stackSummary {
	summary := stackSummary{isInCommunication: slices.ContainsFunc(frames, isCommunicationFrame), isCompiling: slices.ContainsFunc(frames, isCompilerFrame)}
	callerFrames := trimRuntimeFrames(frames)
	siteIndex, siteOrigin := findSiteFrame(callerFrames)
	if siteIndex < 0 {
		summary.Function = describeSystemStack(frames)
		return summary
	}
	summary.Location = newLocation(callerFrames[siteIndex])
	if viaIndex, viaOrigin := findSiteFrame(callerFrames[:siteIndex]); viaOrigin <= originFramework && callerFrames[viaIndex].Kind == event.PythonFrame {
		summary.Via, summary.isViaFramework = newLocation(callerFrames[viaIndex]), viaOrigin == originFramework
	}
	switch {
	case siteIndex > 0:
		if callee := callerFrames[siteIndex-1]; callee.Kind == event.NativeFrame && !isInterpreter(callee) && !isStripped(callee) {
			summary.Called = callee.Function
		}
	case len(callerFrames) == len(frames) && frames[0].Kind == event.NativeFrame:
		summary.Line = 0 // the samples of a running function are spread over its lines
	}
	callers := summary.callers[:0]
	for _, frame := range callerFrames[siteIndex+1:] {
		if len(callers) < maxCallers && classifyFrame(frame) == siteOrigin && !isStripped(frame) {
			callers = append(callers, newLocation(frame))
		}
	}
	return summary
}

// trimRuntimeFrames returns the frames that call the outermost frame of the runtime, or of a preloaded wrapper that has the name
// of the runtime's function.
func trimRuntimeFrames(frames []event.Frame) []event.Frame {
	for i, frame := range slices.Backward(frames) {
		if isRuntimeFrame(frame) || frame.Function == frames[0].Function && hasAnyPrefix(frame.Function, "hip", "hsa_", "nccl") {
			return frames[i+1:]
		}
	}
	return frames
}

// describeSystemStack returns the name of the call site of frames, all of which are system code.
func describeSystemStack(frames []event.Frame) string {
	switch root := frames[len(frames)-1]; {
	case root.Kind == event.MarkerFrame:
		return root.Function
	case slices.ContainsFunc(frames, isInterpreter): // an unsupported interpreter has only native frames
		return "[unknown Python line]"
	}
	return "[the runtime itself]"
}

// findSiteFrame returns the index and origin of the innermost of the frames with the lowest origin. A stripped frame is chosen
// only if no frame of its origin has a symbol. The index is -1 if all frames are system code.
func findSiteFrame(frames []event.Frame) (index int, minOrigin frameOrigin) {
	index, minOrigin = -1, originSystem
	for i, frame := range frames {
		if origin := classifyFrame(frame); origin < minOrigin || origin == minOrigin && index >= 0 && isStripped(frames[index]) && !isStripped(frame) {
			index, minOrigin = i, origin
		}
	}
	return index, minOrigin
}
