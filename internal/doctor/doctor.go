// Package doctor checks the prerequisites for tracing on a machine and in a process. It attaches no probes.
package doctor

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/roctap/roctap/internal/textfmt"
)

// Status is the outcome of a check.
type Status string

// The outcomes of a check.
const (
	OK      Status = "ok"
	Limited Status = "limited" // tracing works, with less detail or at more cost
	Failed  Status = "failed"  // tracing does not work
	Unknown Status = "unknown"
)

// Check is the result of one check, with a remediation if one is known.
type Check struct {
	Name        string `json:"name"`
	Status      Status `json:"verdict"`
	Detail      string `json:"detail"`
	Remediation string `json:"cure,omitempty"`
}

// Report contains the results of all checks, and the ROCm libraries that were found.
type Report struct {
	Checks    []Check   `json:"checks"`
	Libraries []Library `json:"libraries"`
}

// RunChecks checks the machine, whose /sys is under sysroot, and the process pid.
// If pid is 0 it checks the installed libraries instead of a process.
func RunChecks(sysroot string, pid int) (*Report, error) {
	r := &Report{Libraries: []Library{}}
	r.checkKernel()
	r.checkCPUFrequency(sysroot)
	r.checkGPUs(sysroot)
	if pid == 0 {
		r.checkInstalledLibraries()
		return r, nil
	}
	return r, r.checkProcess(pid)
}

func (r *Report) addCheck(name string, status Status, detail, remediation string) {
	r.Checks = append(r.Checks, Check{name, status, detail, remediation})
}

// IsTraceable reports whether no check failed.
func (r *Report) IsTraceable() bool {
	return !slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == Failed })
}

// Print writes the report to w as tables, with untrusted text escaped.
func (r *Report) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, c := range r.Checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", c.Status, c.Name, textfmt.EscapeNonPrintable(c.Detail))
		if c.Remediation != "" {
			fmt.Fprintf(table, "\t\t-> %s\n", textfmt.EscapeNonPrintable(c.Remediation))
		}
	}
	for _, l := range r.Libraries {
		fmt.Fprintf(table, "\n%s (build ID %s)\n  FUNCTION\tENTRY\tEXITS\n", textfmt.EscapeNonPrintable(l.Path), l.BuildID)
		for _, f := range l.Functions {
			fmt.Fprintf(table, "  %s\t%s\t%s\n", f.formatName(), f.formatEntry(), f.formatExits())
		}
	}
	return table.Flush()
}

func joinNames(names []string) string { return strings.Join(names, ", ") }
