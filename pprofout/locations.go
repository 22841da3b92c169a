package pprofout

import (
	"cmp"
	"path"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/textfmt"
)

// The names of frames that are not code.
const (
	overflowName     = "[other]"
	attachMemoryName = "[allocated before attach]"
)

// A locationBuilder adds locations, functions and mappings to a profile when a sample first uses them.
type locationBuilder struct {
	profile            *profile.Profile
	frameTable         *frameTable
	locations          map[linkedFrame]*profile.Location
	locationsByFrameID []*profile.Location
	functions          map[[2]string]*profile.Function
	mappings           map[mappingKey]*profile.Mapping
}

// A mappingKey identifies a mapping. pprof symbolizes whole mappings, so a module has one for the frames that pprof must not
// change and one for those that it may symbolize. The latter requires a build ID, with which pprof verifies the file.
type mappingKey struct {
	event.Module
	isSymbolized bool
}

func newLocationBuilder(p *profile.Profile, table *frameTable) *locationBuilder {
	return &locationBuilder{
		profile: p, frameTable: table, locationsByFrameID: make([]*profile.Location, len(table.frames)),
		locations: map[linkedFrame]*profile.Location{},
		functions: map[[2]string]*profile.Function{},
		mappings:  map[mappingKey]*profile.Mapping{},
	}
}

// buildLocations returns the locations of the sample with source, key and totals, innermost first.
func (b *locationBuilder) buildLocations(source sampleSource, key sampleKey, totals *sampleTotals) []*profile.Location {
	stack := totals.stack
	locations := make([]*profile.Location, 0, len(stack)+2)
	switch {
	case totals.owner == nil:
		return append(locations, b.internMarker(overflowName))
	case source == fromAttachMemory:
		return append(locations, b.internMarker(attachMemoryName))
	case source == fromKernels:
		locations = append(locations, b.internMarker(cmp.Or(key.kernelName, event.UnknownKernelName)))
	case key.api == "", source == fromWall && len(stack) > 0:
	case len(stack) == 0 || !strings.Contains(b.frameTable.frames[stack[0]].Function, key.api):
		// The innermost frame may be a function to which the traced function delegated.
		locations = append(locations, b.internMarker(key.api))
	}
	for _, id := range stack {
		if b.locationsByFrameID[id] == nil {
			b.locationsByFrameID[id] = b.internLocation(b.frameTable.frames[id])
		}
		locations = append(locations, b.locationsByFrameID[id])
	}
	switch {
	case source == fromShortWaits:
		return append(locations, b.internMarker("[short waits]"))
	case key.isAmbiguous:
		return append(locations, b.internMarker(event.AmbiguousLaunchName))
	case len(stack) == 0 && source != fromKernels:
		return append(locations, b.internMarker("[no stack]"))
	}
	return locations
}

// internMarker returns a location that has only a function name.
func (b *locationBuilder) internMarker(name string) *profile.Location {
	return b.internLocation(linkedFrame{Kind: event.MarkerFrame, Function: name})
}

func (b *locationBuilder) internLocation(frame linkedFrame) *profile.Location {
	if location := b.locations[frame]; location != nil {
		return location
	}
	location := &profile.Location{ID: uint64(len(b.profile.Location) + 1)}
	b.locations[frame], b.profile.Location = location, append(b.profile.Location, location)
	if frame.Kind == event.NativeFrame && frame.Module.Path != "" {
		isSymbolized := frame.Module.BuildID == "" || !strings.Contains(frame.Function, "+0x")
		location.Mapping = b.internMapping(mappingKey{frame.Module, isSymbolized}, frame.Offset)
		location.Address = frame.Offset
	}
	for {
		location.Line = append(location.Line, profile.Line{Function: b.internFunction(frame.Function, frame.File), Line: int64(frame.Line)})
		if frame.inlinedInto == 0 {
			return location
		}
		frame = b.frameTable.frames[frame.inlinedInto]
	}
}

// internFunction returns the function with name and file. It sets no system name, because pprof would then simplify the name
// as C++, which reduces Python's "<module>" to an empty string.
func (b *locationBuilder) internFunction(name, file string) *profile.Function {
	function := b.functions[[2]string{name, file}]
	if function == nil {
		function = &profile.Function{ID: uint64(len(b.profile.Function) + 1), Name: sanitizeText(name), Filename: sanitizeText(file)}
		b.functions[[2]string{name, file}], b.profile.Function = function, append(b.profile.Function, function)
	}
	return function
}

// internMapping returns the mapping of key, extended to include the page at the given file offset.
func (b *locationBuilder) internMapping(key mappingKey, offset uint64) *profile.Mapping {
	const pageSize = 4096
	pageOffset := offset &^ (pageSize - 1)
	mapping := b.mappings[key]
	if mapping == nil {
		mapping = &profile.Mapping{
			ID: uint64(len(b.profile.Mapping) + 1), File: sanitizeText(key.Path), BuildID: sanitizeText(key.BuildID), Offset: pageOffset,
			HasFunctions: key.isSymbolized, HasFilenames: key.isSymbolized, HasLineNumbers: key.isSymbolized, HasInlineFrames: key.isSymbolized,
		}
		if !key.isSymbolized {
			// With a directory in File, go tool pprof ignores the build ID and the offset, and resolves wrong names.
			mapping.File = path.Base(mapping.File)
		}
		b.mappings[key], b.profile.Mapping = mapping, append(b.profile.Mapping, mapping)
	}
	mapping.Offset, mapping.Limit = min(mapping.Offset, pageOffset), max(mapping.Limit, pageOffset+pageSize)
	return mapping
}

// assignAddresses converts file offsets to addresses. Processes share stacks, so the address space is synthetic.
func (b *locationBuilder) assignAddresses() {
	getBaseAddress := func(m *profile.Mapping) uint64 { return m.ID << 40 }
	for _, m := range b.profile.Mapping {
		m.Start, m.Limit = getBaseAddress(m)+m.Offset, getBaseAddress(m)+m.Limit
	}
	for _, location := range b.profile.Location {
		if location.Mapping != nil {
			location.Address += getBaseAddress(location.Mapping)
		}
	}
}

// sanitizeText escapes the control characters of text, which pprof would print verbatim. It first replaces invalid UTF-8, as
// a recording does.
func sanitizeText(text string) string { return textfmt.EscapeNonPrintable(string([]rune(text))) }
