package main

import (
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/google/pprof/driver"
	"github.com/google/pprof/profile"
)

// baselineLabel marks the samples of the baseline in a difference, as pprof's -diff_base does.
const baselineLabel = "pprof::base"

// newViewPages returns the handlers of pprof's interface for p, by path. address is the server's.
//
// pprof's flame graph has one entry per sample, and a job has a sample of each stack for every thread and GPU state. So unless
// a request filters by label, that page is served from a profile without labels. The other pages are built on first use.
func newViewPages(p *profile.Profile, address string, stderr io.Writer) (map[string]http.Handler, error) {
	unlabeledProfile, err := mergeSamplesByStack(p)
	if err != nil {
		return nil, fmt.Errorf("merge the samples by stack: %w", err)
	}
	pages, err := buildPprofPages(unlabeledProfile, address, stderr)
	if err != nil {
		return nil, err
	}
	getLabeledPages := sync.OnceValues(func() (map[string]http.Handler, error) { return buildPprofPages(p, address, stderr) })
	for path, unlabeledPage := range pages {
		pages[path] = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			hasLabelFilter := r.URL.Query().Has("tf") || r.URL.Query().Has("ti") // tagfocus and tagignore
			if path == "/" || path == "/flamegraph" && !hasLabelFilter {
				unlabeledPage.ServeHTTP(w, r)
			} else if labeledPages, err := getLabeledPages(); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			} else {
				labeledPages[path].ServeHTTP(w, r)
			}
		})
	}
	return pages, nil
}

// mergeSamplesByStack returns a copy of p that has no label other than baselineLabel, and so one sample for each stack.
func mergeSamplesByStack(p *profile.Profile) (*profile.Profile, error) {
	labeledSamples := p.Sample
	defer func() { p.Sample = labeledSamples }()
	p.Sample = make([]*profile.Sample, len(labeledSamples))
	for i, sample := range labeledSamples {
		p.Sample[i] = &profile.Sample{Location: sample.Location, Value: sample.Value}
		if values := sample.Label[baselineLabel]; values != nil {
			p.Sample[i].Label = map[string][]string{baselineLabel: values}
		}
	}
	return profile.Merge([]*profile.Profile{p})
}

// buildPprofPages returns the handlers of pprof's interface for p, by path.
func buildPprofPages(p *profile.Profile, address string, stderr io.Writer) (pages map[string]http.Handler, err error) {
	plugins := pprofPlugins{profile: p, stderr: stderr}
	err = driver.PProf(&driver.Options{
		Flagset: pprofFlags{"http": address, "lines": "true"},
		Fetch:   plugins, Sym: plugins, Obj: plugins, UI: plugins,
		HTTPServer: func(server *driver.HTTPServerArgs) error {
			pages = server.Handlers
			return nil
		},
	})
	return pages, err
}
