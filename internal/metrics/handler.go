package metrics

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/time/rate"
)

// These limits exist because requests compete with the tracer for CPU time, and each open window adds to the cost of an
// event.
const (
	maxScrapes            = 8
	scrapesPerSecond      = 10
	maxWindows            = 4
	maxWindowDuration     = 10 * time.Minute
	defaultProfileSeconds = "30" // as in net/http/pprof
	writeTimeout          = 10 * time.Second
)

// Handler serves /metrics to all clients, and /debug/pprof/profile to the requests that mayProfile accepts. Only those
// requests receive the metrics that name kernels and ranges, unless e.HasPublicNames is set.
func (e *Exporter) Handler(mayProfile func(*http.Request) bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "roctap serves /metrics and /debug/pprof/profile?seconds=N\n")
	})

	limiter := rate.NewLimiter(scrapesPerSecond, scrapesPerSecond)
	newScrapeHandler := func(gatherer prometheus.Gatherer) http.Handler {
		return &scrapeHandler{renderer: promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}), limiter: limiter}
	}
	publicHandler, fullHandler := newScrapeHandler(e.registry), newScrapeHandler(prometheus.Gatherers{e.registry, e.nameRegistry})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if e.HasPublicNames || mayProfile(r) {
			fullHandler.ServeHTTP(w, r)
		} else {
			publicHandler.ServeHTTP(w, r)
		}
	})

	windowSemaphore := make(chan struct{}, maxWindows)
	mux.HandleFunc("GET /debug/pprof/profile", func(w http.ResponseWriter, r *http.Request) {
		if !mayProfile(r) {
			writeError(w, http.StatusForbidden, "profiles expose other users' code: "+
				"start roctap serve with authentication in --web.config.file, or with --web.open-profiles")
			return
		}
		select {
		case windowSemaphore <- struct{}{}:
			defer func() { <-windowSemaphore }()
			e.serveProfile(w, r)
		default:
			writeError(w, http.StatusTooManyRequests, fmt.Sprintf("%d profiles are already in progress, which is the limit: retry later", maxWindows))
		}
	})
	// pprof requests symbols for unsymbolized frames from this endpoint, and discards the profile if the request fails.
	mux.HandleFunc("/debug/pprof/symbol", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "num_symbols: 0\n") })
	return mux
}

func (e *Exporter) serveProfile(w http.ResponseWriter, r *http.Request) {
	seconds, err := strconv.ParseFloat(cmp.Or(strings.TrimSpace(r.URL.Query().Get("seconds")), defaultProfileSeconds), 64)
	if isValid := err == nil && seconds > 0 && seconds <= maxWindowDuration.Seconds(); !isValid {
		writeError(w, http.StatusBadRequest, fmt.Sprintf("seconds must be a number above 0 and at most %g", maxWindowDuration.Seconds()))
		return
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	window := e.openWindow()
	select {
	case <-time.After(time.Duration(seconds * float64(time.Second))):
	case <-r.Context().Done(): // during shutdown, the client receives the partial profile
	}
	profile := e.closeWindow(window)

	startWriteTimeout(w)
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", `attachment; filename="profile.pb.gz"`)
	_ = profile.Write(w) // fails only if the client has disconnected
}

func startWriteTimeout(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // fails only if the client has disconnected
}

// writeError responds with status and reason, in the format that go tool pprof displays to its user.
func writeError(w http.ResponseWriter, status int, reason string) {
	w.Header().Set("X-Go-Pprof", "1")
	http.Error(w, reason, status)
}
