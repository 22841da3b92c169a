package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/roctap/roctap/tracer"
)

const (
	// startupMemoryLimit is the memory use at which garbage is collected during [tracer.Start], which allocates about 30 MB
	// for one target.
	startupMemoryLimit = 128 << 20
	// tracingGCPercent keeps the heap small while tracing. It costs little CPU time, because the heap is mostly
	// buffers and caches, and a call with a cached stack allocates nothing.
	tracingGCPercent = 40
)

// startTracer calls [tracer.Start], and defers garbage collection meanwhile, unless the user has set GOGC or GOMEMLIMIT.
// It raises the default GOMAXPROCS to [tracer.MinGOMAXPROCS].
func startTracer(ctx context.Context, config tracer.Config) (*tracer.Tracer, error) {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(startupMemoryLimit))
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
	}
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), tracer.MinGOMAXPROCS))
	}
	return tracer.Start(ctx, config)
}

// setDefaultGCPercent sets the GC percentage to [tracingGCPercent], unless the user has set GOGC.
func setDefaultGCPercent() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(tracingGCPercent)
	}
}
