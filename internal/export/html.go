package export

import (
	"embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	reporttext "github.com/roctap/roctap/internal/report/text"
	"github.com/roctap/roctap/internal/stream"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/textfmt"
)

//go:embed page.html page.css page.js third_party/uplot
var assets embed.FS

// These limits bound the size of the page's text for any recording.
const (
	maxRows         = 20
	maxOverviewRows = 5
	maxListedNames  = 4
	maxTextLength   = 1000
)

type htmlExporter struct {
	output       io.Writer
	files        timebase.Files
	report       *report.Report
	timeline     *timeline
	programNames map[string]bool
	shading      shading
}

// NewHTML returns an exporter that writes a self-contained page to w, with the report's findings and with charts.
func NewHTML(w io.Writer, files timebase.Files) Exporter {
	return &htmlExporter{output: w, files: files, report: report.New(), programNames: map[string]bool{}, shading: shading{}}
}

func (e *htmlExporter) StartStream(file *timebase.File) event.Consumer {
	hostPrefix := textfmt.EscapeNonPrintable(formatHostPrefix(e.files, file))
	// The state of a process or a thread is the name of the process.
	tables := stream.NewTables(stream.Hooks[string, string, stream.Unused, *counterSink]{
		NewProcess: func(process *event.Process) string { return process.Name },
		NewThread:  func(_ *event.Thread, processName string) string { return processName },
		NewCounter: func(counter *event.Counter, _ string) *counterSink {
			return e.timeline.addCounter(counter, hostPrefix+source{file}.formatCounterDevice(counter))
		},
	})
	periods := windowedPeriods{}
	var start event.Time // of the filtered stream
	return event.Tee(applyCompletions(event.ConsumerFunc(func(batch *event.Batch) error {
		if batch.Recording != nil {
			start = batch.Recording.Start
		}
		if e.timeline == nil {
			e.timeline = newTimeline(file.ToAxisTime(start))
		}
		tables.Define(batch)
		defer tables.Release(batch)
		for i := range batch.Calls {
			call := &batch.Calls[i]
			if e.timeline.addCall(file, call); call.IsCopy {
				e.programNames[tables.Thread(call.Thread)] = true
			}
		}
		for i := range batch.ShortWaits {
			e.timeline.addShortWaits(file, &batch.ShortWaits[i])
		}
		for i := range batch.GPUActivities {
			activity := &batch.GPUActivities[i]
			e.timeline.addGPUActivity(file, activity, hostPrefix+source{file}.formatGPUName(activity.GPU))
			e.programNames[tables.Process(activity.Process)] = true
		}
		for i := range batch.WallSamples {
			e.timeline.addWallSample(file, &batch.WallSamples[i])
		}
		for i := range batch.Ranges {
			e.timeline.addRange(file, &batch.Ranges[i])
		}
		for _, reading := range batch.Readings {
			if sink := tables.Counter(reading.Counter); sink != nil {
				e.timeline.addReading(file, sink, reading)
			}
		}
		e.shading.addBatch(file, batch, periods)
		if batch.Watermark > start { // otherwise the file is outside the filter's range
			e.timeline.extendTo(0, file.ToAxisTime(batch.Watermark))
		}
		return nil
	})), e.report.StartStream(file))
}

func (e *htmlExporter) Close() error {
	page, err := template.New("page.html").Funcs(reporttext.TemplateFuncs()).Funcs(template.FuncMap{
		"escape": func(text any) string {
			return fmt.Sprintf("%.*s", maxTextLength, textfmt.EscapeNonPrintable(fmt.Sprint(text)))
		},
		"text":   readAsset[string],
		"style":  readAsset[template.CSS],
		"script": readAsset[template.JS],
	}).ParseFS(assets, "page.html")
	if err != nil {
		return err
	}
	t, result := e.timeline, e.report.Result()
	charts, emptyTitles := t.buildCharts()
	startOffset := event.Time(t.start).Sub(e.files[0].Origin) // the charts show times in the form that --from accepts
	return page.Execute(e.output, map[string]any{
		"Programs": formatNames(slices.Sorted(maps.Keys(e.programNames))), "Hosts": formatNames(listHosts(e.files)),
		"Start": e.files[0].ToWallClock(event.Time(t.start)).UTC(), "Length": time.Duration(t.end - t.start), "Step": t.step,
		"Report": result, "Findings": result.Findings[:min(len(result.Findings), maxRows)], "Text": reporttext.RenderReport(result, maxRows),
		"Overview": reporttext.RenderOverview(result, maxOverviewRows),
		"Timeline": map[string]any{
			"begin": startOffset.Seconds(), "step": t.step.Seconds(), "stepCount": t.countSteps(), "charts": charts, "incomplete": e.shading,
		},
		"IsShaded": len(e.shading) > 0, "Empty": strings.Join(emptyTitles, ", "), "Warnings": e.files.Warnings(),
	})
}

func readAsset[T ~string](name string) (T, error) {
	content, err := assets.ReadFile(name)
	return T(content), err
}

func formatNames(names []string) string {
	if len(names) <= maxListedNames {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListedNames], ", "), len(names)-maxListedNames)
}
