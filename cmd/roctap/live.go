package main

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/text"
)

// liveRenderer is a consumer that aggregates events and, from the start of the recording, calls render with a frame
// every interval. It calls render from its own goroutine.
type liveRenderer struct {
	*report.Live
	interval time.Duration
	render   func(*report.Frame) // nil disables rendering

	lastFrameTime event.Time
	done          chan struct{}
	renderGroup   sync.WaitGroup
}

func newLiveRenderer(interval time.Duration, render func(*report.Frame)) *liveRenderer {
	return &liveRenderer{Live: report.NewLive(), interval: interval, render: render, done: make(chan struct{})}
}

func (r *liveRenderer) Consume(batch *event.Batch) error {
	if batch.Recording != nil && r.render != nil {
		r.lastFrameTime = batch.Recording.Start
		r.renderGroup.Go(r.renderFrames)
	}
	return r.Live.Consume(batch)
}

func (r *liveRenderer) renderFrames() {
	ticker := time.NewTicker(min(r.interval, time.Second)) // the first tick comes early, so its frame may be premature
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			ticker.Reset(r.interval)
			if frame := r.Frame(r.advanceInterval()); !frame.IsPremature {
				r.render(frame)
			}
		case <-r.done:
			return
		}
	}
}

// advanceInterval returns the time since the previous frame, and starts the next interval.
func (r *liveRenderer) advanceInterval() time.Duration {
	previousFrameTime := r.lastFrameTime
	r.lastFrameTime = ktime.Now()
	return r.lastFrameTime.Sub(previousFrameTime)
}

func (r *liveRenderer) stop() {
	close(r.done)
	r.renderGroup.Wait()
}

// newStatusLine returns a renderer that updates one line of stderr if that is a terminal, and a function that stops it
// and erases the line. If hasChild is set it draws nothing, because the line would corrupt the launched command's output.
func newStatusLine(stderr io.Writer, hasChild bool) (r *liveRenderer, erase func()) {
	if hasChild {
		return newLiveRenderer(0, nil), func() {}
	}
	isDrawn := false
	r = newLiveRenderer(time.Second, func(frame *report.Frame) {
		if size := readTerminalSize(stderr); size != nil {
			fmt.Fprintf(stderr, "\r%s%.*s ", clearRight, max(int(size.Col)-2, 0), text.RenderStatus(frame))
			isDrawn = true
		}
	})
	return r, func() {
		if r.stop(); isDrawn {
			fmt.Fprint(stderr, "\r"+clearRight)
		}
	}
}
