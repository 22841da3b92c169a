package text

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/units"
	"github.com/roctap/roctap/internal/textfmt"
	"github.com/roctap/roctap/smi"
)

// minShownSlowdown is the smallest fraction that [units.FormatPercent] prints as a number.
const minShownSlowdown = 0.001

// RenderStatus returns the totals and rates of f as one line, without a newline.
func RenderStatus(f *report.Frame) string {
	totalPrefix, ratePrefix := formatTotalPrefix(f.LowerBounds, f.HasEstimates), formatTotalPrefix(f.RatesAreLowerBounds, f.RatesAreEstimates)
	status := fmt.Sprintf("%v  %s, %s  now %s/s, %s", f.Elapsed.Round(time.Second), totalPrefix+units.FormatPlural(f.Total.Copies, "copy"),
		totalPrefix+units.FormatBytes(f.Total.Bytes), ratePrefix+units.FormatRate(f.CopiesPerSecond), ratePrefix+units.FormatByteRate(f.BytesPerSecond))
	if f.LostCalls > 0 {
		status += "  LOST " + units.FormatCount(f.LostCalls)
	}
	if f.Slowdown >= minShownSlowdown {
		status += "  slowdown ~" + units.FormatPercent(f.Slowdown)
	}
	return status
}

// RenderFrame returns the screen of roctap top for f, for a terminal of width columns. It omits table rows to fit maxLines, but keeps at
// least one row of each table. A maxLines of zero means no limit.
func RenderFrame(f *report.Frame, maxLines, width int) string {
	const maxSites = 5
	boundPrefix := formatTotalPrefix(f.RatesAreLowerBounds, f.RatesAreEstimates)
	sites := selectMajorSites(f.Sites[:min(len(f.Sites), maxSites)])
	renderRows := func(maxRows int) string {
		p := newPage(width)
		p.maxRows = maxRows
		p.writeLine(RenderStatus(f))
		writeLiveGPUs(p, f.GPUs, boundPrefix)
		writeLiveProcesses(p, f.Processes, f.RatesAreLowerBounds)
		writeLiveTimelines(p, f.Processes)
		writeHostSites(p, "Host time while the GPU was idle or the host was blocked ("+units.FormatPlural(f.HostSamples, "sample")+")", sites, "", false)
		if len(f.Notices) > 0 {
			p.startSection()
		}
		for _, notice := range f.Notices {
			p.writeParagraph("Note: ", notice.Text)
		}
		return p.String()
	}
	screen := renderRows(maxLines)
	for maxRows := maxLines - 1; maxRows > 0 && strings.Count(screen, "\n") > maxLines; maxRows-- {
		screen = renderRows(maxRows)
	}
	return screen
}

// writeLiveTimelines writes the sampled GPU state and the top kernel of each process whose queues were read.
func writeLiveTimelines(p *page, processes []report.LiveProcess) {
	processes = slices.DeleteFunc(slices.Clone(processes), func(process report.LiveProcess) bool { return process.GPUTime.Total() == 0 })
	p.writeTable(processes, "PID|KERNEL|RCCL|COPY|IDLE|UNKNOWN|SAMPLES|<TOP KERNEL", func(process report.LiveProcess) row {
		cells := []string{fmt.Sprint(process.PID)}
		for _, state := range []event.GPUState{event.GPUKernel, event.GPUCollective, event.GPUCopy, event.GPUIdle, event.GPUUnknown} {
			cells = append(cells, fmt.Sprintf("%3.0f%%", 100*process.GPUTime.Share(state)))
		}
		return newRow(append(cells, units.FormatCount(process.GPUTime.Samples), cmp.Or(report.Kernel{Name: process.TopKernel}.FormatShortName(), unknownCell))...)
	})
}

func writeLiveGPUs(p *page, gpus []report.LiveGPU, boundPrefix string) {
	formatInteger := func(value float64) string { return fmt.Sprintf("%4.0f", value) }
	p.writeTable(gpus, "GPU|IN|OUT|BUSY|MHz|W|°C|VRAM", func(g report.LiveGPU) row {
		formatMetric := func(metric smi.Metric, formatValue func(float64) string) string {
			if value, found := g.Metrics[metric.String()]; found {
				return formatValue(value)
			}
			return unknownCell
		}
		return newRow(fmt.Sprint(g.Index), formatPaddedByteRate(boundPrefix, g.InPerSecond), formatPaddedByteRate(boundPrefix, g.OutPerSecond),
			formatMetric(smi.GFXBusy, func(value float64) string { return units.FormatPercent(value / 100) }),
			formatMetric(smi.GFXClock, formatInteger), formatMetric(smi.Power, formatInteger), formatMetric(smi.Temperature, formatInteger),
			formatMetric(smi.VRAMUsed, func(value float64) string { return units.FormatBytes(uint64(value)) }))
	})
}

func writeLiveProcesses(p *page, processes []report.LiveProcess, areLowerBounds bool) {
	if len(processes) == 0 {
		p.startSection()
		p.writeLine("No traced process is using HIP or HSA.")
	}
	p.writeTable(processes, "PID|<NAME|<RANK|<GPU|COPIES/S|HtoD|DtoH|OTHER|BLOCKED", func(process report.LiveProcess) row {
		boundPrefix := formatTotalPrefix(areLowerBounds, process.RatesAreEstimates)
		formatSum := func(directions ...event.Direction) string {
			var sum float64
			for _, direction := range directions {
				sum += process.BytesPerSecond[direction.String()]
			}
			return formatPaddedByteRate(boundPrefix, sum)
		}
		return newRow(fmt.Sprint(process.PID), process.Title, process.Rank, textfmt.FormatRangeList(process.GPUs),
			boundPrefix+units.FormatRate(process.CopiesPerSecond),
			formatSum(event.HostToDevice), formatSum(event.DeviceToHost),
			formatSum(event.DeviceToDevice, event.HostToHost, event.FileToDevice, event.DeviceToFile, event.DirectionUnknown),
			formatPrefixedPercent(boundPrefix, process.Blocked))
	})
}

// formatPaddedByteRate pads boundPrefix and bytesPerSecond to their maximum width, so that column positions
// are the same in every frame.
func formatPaddedByteRate(boundPrefix string, bytesPerSecond float64) string {
	return fmt.Sprintf("%9s", boundPrefix+units.FormatByteRate(bytesPerSecond))
}
