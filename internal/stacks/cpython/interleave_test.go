package cpython

import (
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
)

func TestInterleaveMergesStacks(t *testing.T) {
	newFrame := func(name string, loopAddress uint64) frame {
		return frame{event.Frame{Kind: event.PythonFrame, Function: name}, loopAddress}
	}
	completeFrames := []frame{newFrame("a", 150), newFrame("b", 150), newFrame("c", 350)}
	newPairedStack := func(frames ...frame) Stack { return Stack{frames: frames, isPairedByOrder: true} }
	for name, c := range map[string]struct {
		native   string // frames of 100 bytes each
		stack    Stack
		expected string
	}{
		"no Python":                {"hip LOOP main", Stack{}, "hip LOOP main"},
		"two loops":                {"hip LOOP ext LOOP main", Stack{frames: completeFrames}, "hip a b ext c main"},
		"loops without name":       {"hip cold ext cold main", Stack{frames: completeFrames}, "hip a b ext c main"},
		"a loop starting":          {"LOOP LOOP ext LOOP main", Stack{frames: completeFrames}, "LOOP a b ext c main"},
		"native truncated":         {"hip LOOP ext [truncated]", Stack{frames: completeFrames}, "hip a b ext c [truncated]"},
		"native truncated at loop": {"hip LOOP [truncated]", Stack{frames: completeFrames}, "hip a b c [truncated]"},
		"no native frames":         {"[truncated]", Stack{frames: completeFrames}, "a b c [truncated]"},
		"Python truncated":         {"hip LOOP ext LOOP main", Stack{frames: completeFrames[:2], truncationMarker: "[deep]"}, "hip a b [deep]"},
		"loop unknown":             {"hip LOOP ext LOOP main", Stack{frames: []frame{completeFrames[0], newFrame("z", 0)}, truncationMarker: "[deep]"}, "hip a ext z [deep]"},
		"Python lost":              {"hip ext LOOP main", Stack{truncationMarker: "[lost]"}, "hip ext [lost]"},
		"both truncated":           {"hip [truncated]", Stack{frames: completeFrames[:1], truncationMarker: "[deep]"}, "hip a [deep]"},

		"aligned":               {"LOOP ext LOOP main", newPairedStack(newFrame("a", 50), newFrame("b", 250)), "a ext b main"},
		"nothing linked yet":    {"LOOP ext LOOP main", newPairedStack(newFrame("b", 250)), "LOOP ext b main"},
		"loop linked first":     {"LOOP ext LOOP ext LOOP main", newPairedStack(newFrame("b", 50), newFrame("c", 250)), "b c " + markerMisaligned},
		"loop unlinked first":   {"LOOP ext LOOP main", newPairedStack(newFrame("a", 250), newFrame("b", 0)), "a b " + markerMisaligned},
		"root loop above stack": {"LOOP ext LOOP main", newPairedStack(newFrame("a", 250), newFrame("b", 9000)), "a b " + markerMisaligned},
		"a call in a greenlet":  {"hip LOOP ext LOOP main", newPairedStack(newFrame("a", 150)), "hip a ext LOOP main"},
	} {
		var native []NativeFrame
		for i, function := range strings.Fields(strings.ReplaceAll(c.native, "LOOP", loopFunction)) {
			f := event.Frame{Function: function}
			if function[0] == '[' {
				f.Kind = event.MarkerFrame
			}
			native = append(native, NativeFrame{[]event.Frame{f}, uint64(100 * i)})
		}
		if got := strings.ReplaceAll(joinFunctionNames(InterleaveStacks(native, c.stack)), loopFunction, "LOOP"); got != c.expected {
			t.Errorf("%s: got %q, expected %q", name, got, c.expected)
		}
	}
}
