package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/exporter-toolkit/web"
	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v2" // the version that exporter-toolkit uses, so that both parse its file identically

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/metrics"
	"github.com/roctap/roctap/tracer"
)

const (
	// defaultServeInterval is longer than [tracer.DefaultInterval], because a scrape returns only the latest reading.
	defaultServeInterval = time.Second
	maxConfigFileSize    = 1 << 20
	clientTimeout        = 10 * time.Second
	shutdownTimeout      = time.Second
)

type serveCommand struct {
	session      *session
	address      string
	configFile   string
	openProfiles bool
}

func newServeCommand() *cobra.Command {
	c := &serveCommand{}
	cmd := &cobra.Command{
		Use:   "serve [flags] [" + targetsUsage + "]",
		Short: "trace, and serve Prometheus metrics and pprof profiles",
		RunE:  c.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.address, "web.listen-address", "127.0.0.1:9477", "listen on `HOST:PORT`")
	flags.StringVar(&c.configFile, "web.config.file", "", "read TLS and authentication settings from `FILE`, in Prometheus's format")
	flags.BoolVar(&c.openProfiles, "web.open-profiles", false, "serve profiles, which show every user's code, without authentication")
	c.session = newSession(flags)
	c.session.addMaxOverheadFlag(flags, defaultMonitorOverheadPercent)
	c.session.addStoreArgumentsFlag(flags)
	c.session.config.Interval = defaultServeInterval
	flags.Lookup("interval").DefValue = defaultServeInterval.String()
	return cmd
}

func (c *serveCommand) run(cmd *cobra.Command, _ []string) error {
	session, stderr := c.session, cmd.ErrOrStderr()
	if err := session.configure(cmd, true); err != nil {
		return err
	}
	if err := validateWebConfig(c.configFile); err != nil {
		return fmt.Errorf("--web.config.file %s: %w", c.configFile, err)
	}
	if c.address == "" { // net.Listen would bind to all interfaces
		return errors.New("--web.listen-address is empty\nspecify HOST:PORT, or :PORT for all interfaces")
	}
	listener, err := net.Listen("tcp", c.address)
	if err != nil {
		return fmt.Errorf("%w; choose another HOST:PORT with --web.listen-address", err)
	}
	defer listener.Close()

	exporter := metrics.New(newSelfRegistry(), ktime.Now, session.config.Interval)
	exporter.HasPublicNames = !session.config.All // otherwise they are those of every user of the machine
	handler := exporter.Handler(func(r *http.Request) bool { return c.openProfiles || isAuthenticated(r, c.configFile) })
	serveErrors, stop := startServer(listener, handler, c.configFile, stderr)
	defer stop()
	fmt.Fprintln(stderr, "roctap: listening on", listener.Addr())

	return session.trace(event.Tee(exporter, event.ConsumerFunc(func(batch *event.Batch) error {
		if batch.Recording != nil {
			debug.FreeOSMemory() // the memory used to load the probes would otherwise stay resident for minutes
		}
		for _, notice := range batch.Notices {
			printNotice(stderr, notice.Text)
		}
		select {
		case err := <-serveErrors:
			return fmt.Errorf("serve HTTP: %w", err)
		default:
			return nil
		}
	})), stderr, func(streamErr error) error {
		if errors.Is(streamErr, tracer.ErrNoROCm) && session.config.All { // an idle node is not an error
			return nil
		}
		return streamErr
	})
}

// validateWebConfig validates the file at path, if any. It checks the size first, because exporter-toolkit loads the
// whole file.
func validateWebConfig(path string) error {
	if info, err := os.Stat(path); err == nil && path != os.DevNull {
		if !info.Mode().IsRegular() {
			return errors.New("not a regular file")
		}
		if info.Size() > maxConfigFileSize {
			return fmt.Errorf("its size of %d bytes exceeds the limit of %d for a YAML configuration", info.Size(), maxConfigFileSize)
		}
	}
	return web.Validate(path)
}

// newSelfRegistry returns a registry with roctap's build information and its process metrics.
func newSelfRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	build := readBuildInfo()
	promauto.With(registry).NewGauge(prometheus.GaugeOpts{
		Name: "roctap_build_info", Help: "Always 1. The labels name the build.",
		ConstLabels: prometheus.Labels{"version": build.Version, "revision": build.Commit, "goversion": runtime.Version()},
	}).Set(1)
	return registry
}

// startServer serves handler on listener in a goroutine, with the TLS and authentication settings of configFile.
// serveErrors receives the error that ends the server, and stop shuts it down.
func startServer(listener net.Listener, handler http.Handler, configFile string, stderr io.Writer) (serveErrors <-chan error, stop func()) {
	ctx, cancelRequests := context.WithCancel(context.Background())
	server := &http.Server{
		Handler: handler, BaseContext: func(net.Listener) context.Context { return ctx },
		ReadTimeout: clientTimeout, WriteTimeout: clientTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError), // otherwise any user could flood the log with failed TLS handshakes
	}
	limitConnections(server)
	logger := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	serveResult := make(chan error, 1)
	go func() {
		serveResult <- web.Serve(listener, server, &web.FlagConfig{WebConfigFile: &configFile}, logger)
	}()
	return serveResult, func() {
		cancelRequests()
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		_ = server.Shutdown(ctx) // responses that exceed the timeout are dropped
	}
}

// isAuthenticated reports whether exporter-toolkit, which has accepted r, required a client certificate or a password.
// Like the toolkit it rereads configFile for each request, so that removing the last user does not expose the profiles.
func isAuthenticated(r *http.Request, configFile string) bool {
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		return true
	}
	var config web.Config
	configYAML, err := os.ReadFile(configFile)
	return err == nil && yaml.Unmarshal(configYAML, &config) == nil && len(config.Users) > 0
}
