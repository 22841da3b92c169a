package report

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// siteTotals is the calls of one call path or of one call site, in all processes.
type siteTotals struct {
	callCount    uint64
	copies       [numDirections]CopyTotals
	waitCount    uint64
	waitTime     time.Duration
	antipatterns [numAntipatterns]CopyTotals
	// followingWaitTime is the time of the waits for its asynchronous copies. See [siteUsage.findAwaitedCopy].
	followingWaitTime time.Duration
	memory            memoryTotals
}

func (s *siteTotals) add(other *siteTotals) {
	for i := range s.copies {
		s.copies[i].add(other.copies[i])
	}
	for i := range s.antipatterns {
		s.antipatterns[i].add(other.antipatterns[i])
	}
	s.callCount += other.callCount
	s.waitCount += other.waitCount
	s.waitTime += other.waitTime
	s.followingWaitTime += other.followingWaitTime
	s.memory.add(other.memory)
}

func (s *siteTotals) sumCopies() (sum CopyTotals) {
	for _, copies := range s.copies {
		sum.add(copies)
	}
	return sum
}

// siteTotalsTable sums the call paths of processes, after their samples have resolved the cost of their copies.
type siteTotalsTable struct {
	paths map[*sitePath]*siteTotals
	links map[*link]CopyTotals
}

func newSiteTotalsTable() siteTotalsTable {
	return siteTotalsTable{map[*sitePath]*siteTotals{}, map[*link]CopyTotals{}}
}

func (t siteTotalsTable) clone() siteTotalsTable {
	cloned := siteTotalsTable{map[*sitePath]*siteTotals{}, maps.Clone(t.links)}
	for path, totals := range t.paths {
		cloned.paths[path] = new(*totals)
	}
	return cloned
}

// addUsage adds usage to t, and returns the totals of its copies.
func (t siteTotalsTable) addUsage(usage *siteUsage) (copyTotals CopyTotals) {
	if usage.callCount == 0 {
		return copyTotals
	}
	totals := getOrCreate(t.paths, usage.path)
	totals.callCount += usage.callCount
	for _, copies := range usage.copies {
		resolvedTotals, linkTotals := usage.resolveCost(copies.CopyTotals), t.links[copies.link]
		copyTotals.add(resolvedTotals)
		totals.copies[copies.link.direction].add(resolvedTotals)
		linkTotals.add(resolvedTotals)
		t.links[copies.link] = linkTotals
	}
	for kind, copies := range usage.antipatterns {
		totals.antipatterns[kind].add(usage.resolveCost(copies))
	}
	if usage.waitCount > 0 {
		totals.waitCount, totals.waitTime = totals.waitCount+usage.waitCount, totals.waitTime+usage.blocked
	}
	if awaitedCopy := usage.findAwaitedCopy(); awaitedCopy != nil {
		getOrCreate(t.paths, awaitedCopy.path).followingWaitTime += usage.nonCopyTime.Waiting
	}
	return copyTotals
}

// Site is the summary of the copies of one call site in one direction.
type Site struct {
	CallSite
	Direction string `json:"direction"`
	CopyTotals
	// FollowingWait is the time in the waits that follow the site's asynchronous copies, if those wait for no kernel.
	FollowingWait time.Duration `json:"following_wait_ns,omitzero"`
	Callers       []Callers     `json:"callers,omitempty"` // by descending copy count
}

// ComputeBlockedTime returns the time for which the site blocked the program: in its calls and their waits, without the probes.
func (s Site) ComputeBlockedTime() time.Duration { return s.Blocked - s.Probes + s.FollowingWait }

// Callers is one call path to a site, innermost frame first.
type Callers struct {
	Frames []Location `json:"frames"`
	Copies uint64     `json:"copies"`
}

// WaitSite is the summary of the waits of one call site.
type WaitSite struct {
	CallSite
	Calls   uint64        `json:"calls"`
	Blocked time.Duration `json:"blocked_ns"`
}

// mergedSite is the sum of the call paths of one call site.
type mergedSite struct {
	CallSite
	siteTotals
	callers [numDirections][]Callers
}

// mergeCallPaths returns one entry per call site, sorted by location so that the order is deterministic.
func (t siteTotalsTable) mergeCallPaths() []*mergedSite {
	sites := map[CallSite]*mergedSite{}
	for path, totals := range t.paths {
		site := getOrCreate(sites, path.CallSite)
		site.CallSite = path.CallSite
		site.add(totals)
		frames := path.listCallers()
		for d, copies := range totals.copies {
			if copies.Copies > 0 && len(frames) > 0 {
				site.callers[d] = append(site.callers[d], Callers{frames, copies.Copies})
			}
		}
	}
	return slices.SortedFunc(maps.Values(sites), func(a, b *mergedSite) int { return compareCallSites(a.CallSite, b.CallSite) })
}

// rankCopySites returns the copies of sites, by descending blocked time and then by descending bytes.
func rankCopySites(sites []*mergedSite) []Site {
	copySites := []Site{}
	for _, site := range sites {
		for d, totals := range site.copies {
			if totals.Copies == 0 {
				continue
			}
			slices.SortFunc(site.callers[d], func(a, b Callers) int {
				return cmp.Or(cmp.Compare(b.Copies, a.Copies), slices.CompareFunc(a.Frames, b.Frames, compareLocations))
			})
			followingWait := scaleDuration(site.followingWaitTime, computeRatio(totals.Copies, site.sumCopies().Copies))
			copySites = append(copySites, Site{site.CallSite, direction(d).String(), totals, followingWait, site.callers[d]})
		}
	}
	return sortDescending(sortDescending(copySites, func(s Site) uint64 { return s.Bytes }), Site.ComputeBlockedTime)
}

func rankWaitSites(sites []*mergedSite) []WaitSite {
	waitSites := []WaitSite{}
	for _, site := range sites {
		if site.waitCount > 0 {
			waitSites = append(waitSites, WaitSite{site.CallSite, site.waitCount, site.waitTime})
		}
	}
	return sortDescending(waitSites, func(w WaitSite) time.Duration { return w.Blocked })
}
