package machine

import (
	"fmt"
	"strings"

	"github.com/roctap/roctap/internal/textfmt"
)

// CPUSelection selects the CPUs whose frequencies are recorded.
// The zero value selects the CPUs in the affinity masks of the traced processes.
type CPUSelection struct {
	isAll, isNone bool
	cpuNumbers    []int
}

// ParseCPUSelection parses text: "all", "none" or a list such as "0-3,8". An empty text yields the zero value.
func ParseCPUSelection(text string) (CPUSelection, error) {
	switch word := strings.ToLower(strings.TrimSpace(text)); word {
	case "", "all", "none":
		return CPUSelection{isAll: word == "all", isNone: word == "none"}, nil
	}
	cpuNumbers, err := textfmt.ParseRangeList(text)
	if err != nil {
		return CPUSelection{}, fmt.Errorf("%w; expected all, none or a list of CPUs such as 0-3,8", err)
	}
	if len(cpuNumbers) == 0 {
		return CPUSelection{}, fmt.Errorf("%.40q names no CPU; expected all, none or a list such as 0-3,8", text)
	}
	return CPUSelection{cpuNumbers: cpuNumbers}, nil
}
