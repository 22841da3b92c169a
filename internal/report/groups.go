package report

import (
	"maps"
	"slices"
)

// Label is an attribute by which processes are grouped.
type Label string

// The labels. Their values are JSON keys.
const (
	LabelHost      Label = "host"
	LabelJob       Label = "job"
	LabelPod       Label = "pod"
	LabelContainer Label = "container"
	LabelRank      Label = "rank"
)

// Group is the sum of the processes that have the same value of a label.
type Group struct {
	Name      string `json:"name"`
	Processes int    `json:"processes"`
	CopyTotals
	Time Time `json:"time"`
}

// groupProcesses sets r.Groups from r.Processes.
func (r *Result) groupProcesses() {
	r.Groups = map[Label][]Group{}
	r.addGroups(LabelHost, func(p Process) string { return p.Host })
	r.addGroups(LabelJob, func(p Process) string { return p.Job })
	r.addGroups(LabelPod, func(p Process) string { return p.Pod })
	r.addGroups(LabelContainer, func(p Process) string { return p.Container })
	r.addGroups(LabelRank, func(p Process) string {
		if p.Rank != "" && p.Job != "" && len(r.Groups[LabelJob]) > 1 {
			return p.Job + "/" + p.Rank
		}
		return p.Rank
	})
}

// addGroups adds a group under label for each non-empty result of getName.
func (r *Result) addGroups(label Label, getName func(Process) string) {
	groups := map[string]*Group{}
	for _, p := range r.Processes {
		if name := getName(p); name != "" {
			g := getOrCreate(groups, name)
			g.Name = name
			g.Processes++
			g.add(p.CopyTotals)
			g.Time.add(p.Time)
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(groups), compareNames) {
		r.Groups[label] = append(r.Groups[label], *groups[name])
	}
}
