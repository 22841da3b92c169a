package calls

import (
	"os"
	"regexp"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
)

func TestHandlersCoverEveryRole(t *testing.T) {
	handlers := newRoleHandlers()
	for _, role := range event.Roles() {
		if handlers[role] == nil {
			t.Errorf("the role %q has no handler", role)
		}
	}
}

func TestHandlersCoverEveryPayloadKind(t *testing.T) {
	source, err := os.ReadFile("../../bpf/call_record.h")
	if err != nil {
		t.Fatal(err)
	}
	handlers, enumerators := newPayloadHandlers(), regexp.MustCompile(`(?m)^\t(PAYLOAD_\w+)`).FindAllSubmatch(source, -1)
	if len(enumerators) != len(handlers) {
		t.Errorf("newPayloadHandlers returned handlers for %d payload kinds, expected %d", len(handlers), len(enumerators))
	}
	for kind, enumerator := range enumerators {
		if _, isFound := handlers[probe.PayloadKind(kind)]; !isFound {
			t.Errorf("%s has no handler", enumerator[1])
		}
	}
}

func TestHandlersCoverEveryFunction(t *testing.T) {
	for _, function := range bindHandlers(rocm.Functions()) {
		kind := function.PayloadKind()
		if function.Effect != rocm.NoEffect && function.applyEffect == nil {
			t.Errorf("%s: the effect %d has no handler for the payload kind %d", function.Name, function.Effect, kind)
		}
		if function.Role != "" && function.handleRole == nil {
			t.Errorf("%s: the role %q has no handler", function.Name, function.Role)
		}
		if function.Role == event.RoleCopy && kind != probe.PayloadCopy {
			t.Errorf("%s: the payload kind is %d, expected PayloadCopy", function.Name, kind)
		}
	}
}
