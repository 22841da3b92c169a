package machine

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/roctap/roctap/event"
)

// processSet holds the polled processes. Only the merger modifies it.
type processSet struct {
	mutex sync.Mutex
	byID  map[event.ProcessID]*process
}

// hasProcess reports whether id is in the set. Only the merger may call it: as the only writer, it needs no lock.
func (set *processSet) hasProcess(id event.ProcessID) bool { return set.byID[id] != nil }

func (set *processSet) addProcess(p *process) {
	set.mutex.Lock()
	defer set.mutex.Unlock()
	set.byID[p.id] = p
}

func (set *processSet) removeProcess(id event.ProcessID) {
	set.mutex.Lock()
	defer set.mutex.Unlock()
	if p := set.byID[id]; p != nil {
		p.closeFiles()
		delete(set.byID, id)
	}
}

func (set *processSet) removeAll() {
	for id := range set.byID {
		set.removeProcess(id)
	}
}

func (set *processSet) listProcesses() []*process {
	set.mutex.Lock()
	defer set.mutex.Unlock()
	return slices.SortedFunc(maps.Values(set.byID), func(a, b *process) int { return cmp.Compare(a.id, b.id) })
}
