package export

import (
	"cmp"
	"path"
	"regexp"
	"slices"

	"github.com/google/pprof/profile"
)

var (
	interpreterFilePattern     = regexp.MustCompile(`^(python[0-9.]*[dmt]?|libpython[0-9.]*[dmt]?\.so[0-9.]*)$`)
	interpreterFunctionPattern = regexp.MustCompile(`^_?Py([A-Z][A-Za-z]*)?_`) // for an interpreter that a program embeds
	// interpreterStallPattern matches the functions that explain a delay which the Python frames do not.
	interpreterStallPattern = regexp.MustCompile(`^(take_gil|gc_collect_main)\b`)
)

// removeInterpreterFrames removes the interpreter's native frames from the samples of p that have Python frames.
func removeInterpreterFrames(p *profile.Profile) {
	isPython, isInterpreter := map[*profile.Location]bool{}, map[*profile.Location]bool{}
	for _, location := range p.Location {
		if len(location.Line) == 0 || location.Line[len(location.Line)-1].Function == nil {
			continue
		}
		function := location.Line[len(location.Line)-1].Function
		if location.Mapping == nil {
			isPython[location] = function.Filename != ""
		} else if !interpreterStallPattern.MatchString(function.Name) {
			isInterpreter[location] = interpreterFilePattern.MatchString(path.Base(location.Mapping.File)) || interpreterFunctionPattern.MatchString(function.Name)
		}
	}
	for _, sample := range p.Sample {
		if slices.ContainsFunc(sample.Location, func(location *profile.Location) bool { return isPython[location] }) {
			sample.Location = slices.DeleteFunc(sample.Location, func(location *profile.Location) bool { return isInterpreter[location] })
		}
	}
}

// unnamedFramePattern matches the name of a frame that has no symbol. Its group is the file's name without a version.
var unnamedFramePattern = regexp.MustCompile(`^(.+?)(?:\.so[.0-9]*)?\+0x[0-9a-f]+$`)

// mergeUnnamedFrames replaces each run of one file's frames that have no symbol with one frame, such as "[libamdhip64]".
func mergeUnnamedFrames(p *profile.Profile) {
	var lastLocationID, lastFunctionID uint64
	for _, location := range p.Location {
		lastLocationID = max(lastLocationID, location.ID)
	}
	for _, function := range p.Function {
		lastFunctionID = max(lastFunctionID, function.ID)
	}
	locationsByFile, replacements := map[string]*profile.Location{}, map[*profile.Location]*profile.Location{}
	for _, location := range p.Location {
		if len(location.Line) != 1 || location.Line[0].Function == nil {
			continue
		}
		submatches := unnamedFramePattern.FindStringSubmatch(location.Line[0].Function.Name)
		if submatches == nil {
			continue
		}
		fileName := submatches[1]
		if locationsByFile[fileName] == nil {
			lastLocationID, lastFunctionID = lastLocationID+1, lastFunctionID+1
			function := &profile.Function{ID: lastFunctionID, Name: "[" + fileName + "]"}
			locationsByFile[fileName] = &profile.Location{ID: lastLocationID, Line: []profile.Line{{Function: function}}}
			p.Function, p.Location = append(p.Function, function), append(p.Location, locationsByFile[fileName])
		}
		replacements[location] = locationsByFile[fileName]
	}
	for _, sample := range p.Sample {
		mergedLocations := sample.Location[:0]
		for _, location := range sample.Location {
			if replacement := replacements[location]; replacement == nil || len(mergedLocations) == 0 || mergedLocations[len(mergedLocations)-1] != replacement {
				mergedLocations = append(mergedLocations, cmp.Or(replacement, location))
			}
		}
		sample.Location = mergedLocations
	}
}
