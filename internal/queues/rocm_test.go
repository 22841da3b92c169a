package queues

import (
	"testing"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/target"
	"github.com/roctap/roctap/internal/testbed"
)

// The private layouts have fallbacks, which would hide a wrong offset from the end-to-end tests.
func TestPrivateLayoutsMatchEachRelease(t *testing.T) {
	var script testbed.Script
	for gpu := range 2 {
		script.SetDevice(gpu)
		script.Fill(script.Alloc(testbed.Device, gpu, pageSize), pageSize, script.NewStream(gpu))
		script.WaitDevice()
	}
	script.MarkReady()
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		workload := release.NewScriptWorkload(t, &script, testbed.PauseAt(testbed.PointReady)).Start(t)
		workload.WaitForPause(t, testbed.PointReady)
		defer workload.Wait(t)
		targetProcess := &target.Process{PID: workload.PID}
		mappings, memoryFile := testbed.Must(targetProcess.ReadMappings()), testbed.Must(targetProcess.OpenMemory())
		defer memoryFile.Close()
		read := func(address uint64, buffer []byte) bool {
			_, err := memoryFile.ReadAt(buffer, int64(address))
			return err == nil
		}

		var queueIDs queueIDSet
		queueCounts := map[uint16]int{}
		for _, found := range findQueues(read, mappings, nil, func(*procfs.ProcMap) bool { return true }) {
			queueIDs.add(found.id)
			queueCounts[found.node]++
		}
		if len(queueCounts) != 2 || queueCounts[firstNode] == 0 || queueCounts[secondNode] == 0 || queueIDs.endID != uint64(len(queueIDs.found)) {
			t.Errorf("findQueues returned the ids %v and the counts by node %v, expected consecutive ids on nodes 1 and 2", queueIDs.found, queueCounts)
		}

		objects, isComplete := listCodeObjects(read, findLoaderState(read, mappings), nil)
		if !isComplete || len(objects) < 2 {
			t.Fatalf("listCodeObjects returned %d code objects and %t, expected at least 2 and true", len(objects), isComplete)
		}
		for serial, object := range objects {
			if identity := object.identity; release.Major >= 6 && (!identity.hasKnownLayout || identity.serial != uint64(serial)) {
				t.Errorf("code object %s has the identity %+v, expected the known layout and serial number %d", object.uri, identity, serial)
			}
		}
	})
}
