package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
)

// The limits of a [kernelTable]. Further kernels are summed as "[other kernels]", and further launch sites are ignored.
const (
	maxKernels     = 10_000
	maxLaunchSites = 64 // of one kernel
)

// Kernel is the summary of one GPU function, in all processes.
type Kernel struct {
	Name       string         `json:"name"`
	State      event.GPUState `json:"state,omitempty"` // the GPU's state while it runs
	Dispatches uint64         `json:"dispatches"`
	Time       time.Duration  `json:"time_ns"`
	Share      float64        `json:"share"`   // of the time of all kernels
	Samples    uint64         `json:"samples"` // from which Time is estimated; zero if it is measured
	// LaunchSite is the site whose launches took the most time, if launches were probed.
	LaunchSite *CallSite `json:"launch_site,omitempty"`
}

// FormatShortName returns k.Name without its return type, template arguments and parameters.
func (k Kernel) FormatShortName() string {
	name := strings.ReplaceAll(strings.TrimPrefix(k.Name, "void "), "(anonymous namespace)::", "")
	if index := strings.IndexAny(name, "<("); index > 0 {
		return name[:index]
	}
	return name
}

func getKernelName(kernel event.Kernel) string {
	return cmp.Or(kernel.Name, kernel.Symbol, event.UnknownKernelName)
}

type kernelTotals struct {
	Kernel
	launchTimes map[*sitePath]time.Duration
}

// kernelTable sums kernels by name.
type kernelTable map[string]*kernelTotals

func (r *Report) addKernelActivity(activity *event.KernelActivity, p *process) {
	name := getKernelName(activity.Kernel)
	if len(r.kernels) >= maxKernels && r.kernels[name] == nil {
		name = "[other kernels]"
	}
	totals := getOrCreate(r.kernels, name)
	totals.Name, totals.State = name, cmp.Or(totals.State, activity.Kernel.State)
	totals.Dispatches += activity.Dispatches
	totals.Time += activity.Time
	totals.Samples += uint64(activity.Samples)
	if p.recentKernelTimes != nil && activity.Time > 0 {
		p.recentKernelTimes[name] += activity.Time
	}
	if launchStack := r.tables.Stack(activity.Stack); launchStack != nil {
		if totals.launchTimes == nil {
			totals.launchTimes = map[*sitePath]time.Duration{}
		}
		path := r.sites.resolveCall(launchStack, "")
		if _, found := totals.launchTimes[path]; found || len(totals.launchTimes) < maxLaunchSites {
			totals.launchTimes[path] += activity.Time
		}
	}
}

// summarize returns the kernels by descending time, and then by descending dispatch count.
func (t kernelTable) summarize() []Kernel {
	var totalTime time.Duration
	for _, totals := range t {
		totalTime += totals.Time
	}
	kernels := []Kernel{}
	for _, totals := range t {
		kernel := totals.Kernel
		if kernel.Share = computeRatio(kernel.Time, totalTime); len(totals.launchTimes) > 0 {
			kernel.LaunchSite = new(slices.MaxFunc(slices.Collect(maps.Keys(totals.launchTimes)), func(a, b *sitePath) int {
				return cmp.Or(cmp.Compare(totals.launchTimes[a], totals.launchTimes[b]), compareCallSites(b.CallSite, a.CallSite))
			}).CallSite)
		}
		kernels = append(kernels, kernel)
	}
	slices.SortFunc(kernels, func(a, b Kernel) int {
		return cmp.Or(cmp.Compare(b.Time, a.Time), cmp.Compare(b.Dispatches, a.Dispatches), cmp.Compare(a.Name, b.Name))
	})
	return kernels
}
