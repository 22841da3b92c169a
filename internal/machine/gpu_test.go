package machine

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/smi"
)

func newBusyCounter(gpu agents.ID) event.Counter {
	return event.Counter{Name: smi.GFXBusy.String(), Unit: smi.GFXBusy.Unit(), Agent: gpu}
}

// addScriptedGPU adds a GPU whose reads return steps in order, and then repeat the last step.
// A step is a busy percentage, an error, or a function to call before the next step.
func (fixture *monitorFixture) addScriptedGPU(gpu agents.ID, steps ...any) {
	fixture.addGPU(agents.List{{ID: gpu}}, func(sample *smi.Sample) error {
		*sample = smi.Sample{}
		for {
			step := steps[0]
			if len(steps) > 1 {
				steps = steps[1:]
			}
			switch step := step.(type) {
			case int:
				sample.Set(smi.GFXBusy, float64(step))
				return nil
			case error:
				return step
			case func():
				step()
			}
		}
	}, func(agents.ID) smi.Sample { return smi.Sample{} }, nil)
}

func TestSeriesEmitsFirstAndLastPointOfRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newMonitorFixture(t, Config{})
		fixture.addScriptedGPU(1, 0, 0, 0, 50, 90)
		fixture.startMonitor()
		fixture.advanceTime(10 * time.Second)
		if expected := toTimestamp(9900 * ms); fixture.lastWatermark != expected {
			t.Errorf("the watermark is %d, expected %d", fixture.lastWatermark, expected)
		}
		fixture.assertBusyPercent(1, map[time.Duration]int{-1: unknown, 0: 0, 299 * ms: 0, 300 * ms: 50, 5 * time.Second: 90, 11 * time.Second: unknown})
		fixture.stopMonitor()
		fixture.assertPoints(newBusyCounter(1), point{0, 0}, point{200 * ms, 0}, point{300 * ms, 50}, point{400 * ms, 90}, point{10 * time.Second, 90})
		fixture.assertLostCount(0)
	})
}

func TestGPUReadErrorCountsOneLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newMonitorFixture(t, Config{})
		fixture.addScriptedGPU(1, 70, unix.EBUSY, 70)
		fixture.startMonitor()
		fixture.advanceTime(300 * ms)
		fixture.stopMonitor()
		fixture.assertPoints(newBusyCounter(1), point{0, 70}, point{300 * ms, 70})
		fixture.assertLostCount(1)
	})
}

func TestGPUSuspendedIsUnknownWithoutLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newMonitorFixture(t, Config{})
		fixture.addScriptedGPU(1, 5, 5, smi.ErrSuspended, smi.ErrSuspended, 5)
		fixture.startMonitor()
		fixture.advanceTime(400 * ms)
		fixture.assertBusyPercent(1, map[time.Duration]int{199 * ms: 5, 200 * ms: unknown, 399 * ms: unknown, 400 * ms: 5})
		fixture.assertPoints(newBusyCounter(1), point{0, 5}, point{100 * ms, 5}, point{400 * ms, 5})
		fixture.assertLostCount(0)
	})
}

func TestGPUBlockedReadDelaysNoOtherSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unblock := make(chan struct{})
		defer close(unblock)
		fixture := newMonitorFixture(t, Config{})
		fixture.addScriptedGPU(1, 70, 70, func() { <-unblock }, 70)
		fixture.addScriptedGPU(2, 30)
		fixture.startMonitor()
		fixture.advanceTime(2 * time.Second)
		if expected := toTimestamp(1900 * ms); fixture.lastWatermark != expected {
			t.Errorf("the watermark is %d, expected %d", fixture.lastWatermark, expected)
		}
		fixture.assertBusyPercent(1, map[time.Duration]int{399 * ms: 70, 400 * ms: unknown})
		fixture.stopMonitor()
		fixture.assertPoints(newBusyCounter(1), point{0, 70}, point{100 * ms, 70})
		fixture.assertPoints(newBusyCounter(2), point{0, 30}, point{2 * time.Second, 30})
		fixture.assertLostCount(17) // of 21 ticks, two were polled, one is blocked and one is queued
	})
}

func TestMonitorBoundsHistoryWhenMergerLags(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newMonitorFixture(t, Config{})
		var steps []any
		for i := range 2000 {
			steps = append(steps, i%100)
		}
		fixture.addScriptedGPU(1, steps...)
		fixture.startMonitor()
		time.Sleep(3 * time.Minute)
		fixture.assertBusyPercent(1, map[time.Duration]int{100 * time.Second: unknown, 120550 * ms: 5, 179950 * ms: 99})
		fixture.flushMonitor()
		if got := len(fixture.points[newBusyCounter(1)]); got != 1801 {
			t.Errorf("the busy counter has %d readings, expected 1801", got)
		}
		if got := len(fixture.gpus[1].device.busy.segments); got > 602 {
			t.Errorf("the history has %d segments for one minute, expected at most 602", got)
		}
	})
}

func TestSampleQueueIsBounded(t *testing.T) {
	queue := sampleQueue{now: ktime.Now}
	for range 6 {
		queue.enqueue(make([]sample, maxQueuedSamples/4))
	}
	if samples, _ := queue.drain(nil); len(samples) != maxQueuedSamples || queue.lostCount.Load() != 2 {
		t.Errorf("the queue has %d samples and %d losses, expected %d and 2", len(samples), queue.lostCount.Load(), maxQueuedSamples)
	}
}

func newGPUAgent(id agents.ID, card int) agents.Agent {
	return agents.Agent{
		Type: agents.GPU, ID: id, GPUID: 1000 + uint32(id),
		Card: fmt.Sprint("card", card), PCIAddress: fmt.Sprintf("0000:%02x:00.0", card),
	}
}

func TestPartitionsShareDeviceCounters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sysroot := t.TempDir()
		testbed.WriteFiles(t, sysroot+"/sys/class/drm", files{
			"card0/device/gpu_busy_percent": "42", "card0/device/hwmon/hwmon0/freq1_input": "1700000000",
			"card1/device/gpu_busy_percent": "7",
		})
		agentList := agents.List{{Type: agents.CPU}, newGPUAgent(1, 0), newGPUAgent(2, 0), newGPUAgent(3, 1)}
		fixture := newMonitorFixture(t, Config{Sysroot: sysroot, Agents: agentList, GPUs: []agents.ID{2}})
		fixture.startMonitor()
		expected := event.MachineState{CPU: event.Known[uint16](5), GPUBusyPercent: event.Known[uint16](42), GPUMHz: event.Known[uint16](1700)}
		if got := fixture.State(startTime, 5, event.Known[agents.ID](2)); got != expected {
			t.Errorf("State returned %+v, expected %+v", got, expected)
		}
		for _, otherAgentID := range []agents.ID{0, 3, 99} {
			fixture.assertBusyPercent(otherAgentID, map[time.Duration]int{0: unknown})
		}
		fixture.stopMonitor()
		fixture.assertPoints(newBusyCounter(1), point{0, 42})
		fixture.assertPoints(newBusyCounter(2))
		fixture.assertPoints(newBusyCounter(3))
	})
}

func TestPartitionsReportOwnBusyPercent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sysroot := testbed.NewSysroot(t, testbed.Machine{GPUs: 1, MI300: true})
		sysroot.SplitGPU(t, testbed.Die{BusyPercent: 90, MHz: 2100}, testbed.Die{BusyPercent: 10, MHz: 500})
		agentList, err := agents.Discover(sysroot.Dir)
		testbed.RequireNoError(t, err)
		fixture := newMonitorFixture(t, Config{Sysroot: sysroot.Dir, Agents: agentList})
		fixture.startMonitor()
		for id, expected := range map[agents.ID][2]uint16{1: {90, 2100}, 2: {10, 500}} {
			got := fixture.State(startTime, -1, event.Known(id))
			if got.GPUBusyPercent != event.Known(expected[0]) || got.GPUMHz != event.Known(expected[1]) {
				t.Errorf("agent %d has the state %+v, expected %v", id, got, expected)
			}
		}
		// If the table has no per-die values, the device's value must not replace them.
		sysroot.SetMetrics(t, 0, testbed.Metrics{BusyPercent: 50})
		fixture.advanceTime(100 * ms)
		fixture.assertBusyPercent(2, map[time.Duration]int{99 * ms: 10, 100 * ms: unknown})
		fixture.stopMonitor()
		fixture.assertPoints(newBusyCounter(1), point{0, 50}, point{100 * ms, 50})
		fixture.assertPoints(event.Counter{Name: "partition_gfx_busy_percent", Unit: "%", Agent: 1}, point{0, 90})
		fixture.assertPoints(event.Counter{Name: "partition_gfx_busy_percent", Unit: "%", Agent: 2}, point{0, 10})
	})
}
