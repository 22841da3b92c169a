package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/google/pprof/profile"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roctap/roctap/internal/export"
)

type viewCommand struct {
	port        uint16
	options     *replayOptions
	replayFlags *pflag.FlagSet
	baseNames   []string
	flameGraph  export.FlameGraphOptions
}

func newViewCommand() *cobra.Command {
	c := &viewCommand{replayFlags: pflag.NewFlagSet("filter", pflag.ContinueOnError)}
	cmd := &cobra.Command{
		Use:   "view [flags] FILE...",
		Short: "open the flame graph of recordings in a browser",
		Long:  "Serves the flame graph of PREFIX.db, PREFIX.pb.gz or PREFIX until Ctrl-C.\nMultiple inputs are summed.",
		Args:  expectArgs(1, math.MaxInt, "the files to read: PREFIX.db, PREFIX.pb.gz or PREFIX"),
		RunE:  c.run,
	}
	flags := cmd.Flags()
	flags.Var(newDecimalValue(&c.port, 0), "port", "listen on this `PORT` of 127.0.0.1 (default: any free port)")
	addFlameGraphFlags(flags, &c.flameGraph)
	flags.StringArrayVar(&c.baseNames, "base", nil, "show the difference from this baseline `FILE`; may be repeated")
	c.options = addReplayFlags(c.replayFlags)
	flags.AddFlagSet(c.replayFlags)
	return cmd
}

func (c *viewCommand) run(cmd *cobra.Command, names []string) error {
	stdout, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(c.port))))
	if err != nil {
		return fmt.Errorf("%w; choose another --port", err)
	}
	defer listener.Close()
	p, err := c.buildProfile(names, stderr)
	if err != nil {
		return err
	}
	if export.HasValues(p, export.IdleSampleType) && p.DefaultSampleType != export.IdleSampleType {
		printNotice(stderr, "for the stacks during which the GPU was idle, choose "+export.IdleSampleType+" in the Sample menu")
	}
	pages, err := newViewPages(p, listener.Addr().String(), stderr)
	if err != nil {
		return err
	}
	return serveView(listener, pages, stdout, stderr)
}

// buildProfile returns the profile of the files called names, as the flags specify it. Warnings are printed to stderr.
func (c *viewCommand) buildProfile(names []string, stderr io.Writer) (*profile.Profile, error) {
	var options, baseOptions *replayOptions
	c.replayFlags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			options = c.options
		}
		if flag.Changed && flag.Name != "pid" {
			baseOptions = c.options.forBaseline()
		}
	})
	p, err := loadProfiles(names, options, stderr)
	if err != nil {
		return nil, err
	}
	if len(c.baseNames) > 0 {
		baseline, err := loadProfiles(c.baseNames, baseOptions, stderr)
		if err == nil {
			p, err = subtractBaseline(p, baseline)
		}
		if err != nil {
			return nil, fmt.Errorf("--base: %w", err)
		}
	}
	return p, export.PrepareFlameGraph(p, c.flameGraph)
}

// subtractBaseline returns p minus baseline, as pprof's -diff_base does. It modifies both.
func subtractBaseline(p, baseline *profile.Profile) (*profile.Profile, error) {
	// A run that did not sample has no values of these types, which does not mean that they were zero.
	for _, sampleType := range []string{"cpu", "wall", "gpu", "dispatches"} {
		if export.HasValues(p, sampleType) != export.HasValues(baseline, sampleType) {
			export.RemoveSampleType(p, sampleType)
		}
	}
	for i, comment := range baseline.Comments {
		baseline.Comments[i] = "base: " + comment
	}
	baseline.SetLabel(baselineLabel, []string{"true"})
	baseline.Scale(-1)
	baseline.DurationNanos = 0 // profile.Merge sums the durations
	return mergeProfiles(p, baseline)
}

// serveView serves pages on listener until SIGINT or SIGTERM, and prints their URL to stdout.
func serveView(listener net.Listener, pages map[string]http.Handler, stdout, stderr io.Writer) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// Every local user can connect to loopback, and the pages expose the profile and the source files that it names.
	secretPrefix := "/" + rand.Text()
	server := &http.Server{Handler: newViewHandler(secretPrefix, pages), ReadHeaderTimeout: 10 * time.Second}
	limitConnections(server)
	context.AfterFunc(ctx, func() { _ = server.Close() })

	fmt.Fprintln(stderr, "roctap: serving the flame graph until Ctrl-C, at")
	fmt.Fprintf(stdout, "http://%s%s/\n", listener.Addr(), secretPrefix)
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// newViewHandler serves pages under the path secretPrefix, to requests whose Host is a loopback name or address.
func newViewHandler(secretPrefix string, pages map[string]http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// The port is not checked, because an SSH tunnel may change it. Any other host name indicates DNS rebinding.
		host := (&url.URL{Host: r.Host}).Hostname()
		page, hasSecret := strings.CutPrefix(r.URL.Path, secretPrefix)
		switch {
		case !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback():
			http.Error(w, "roctap view accepts only localhost as the Host", http.StatusForbidden)
		case !hasSecret:
			http.Error(w, "open the complete URL that roctap view printed", http.StatusForbidden)
		case page == "":
			http.Redirect(w, r, secretPrefix+"/", http.StatusFound)
		case pages[page] == nil:
			http.NotFound(w, r)
		default:
			pages[page].ServeHTTP(w, r)
		}
	}
}
