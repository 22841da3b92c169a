package main

import (
	"fmt"
	"io"
	"time"
)

const progressInterval = 500 * time.Millisecond

// progressLine shows the percentage of an export that is complete, if output is a terminal.
// An export that is shorter than [progressInterval] shows nothing.
type progressLine struct {
	output     io.Writer
	fraction   float64
	lastUpdate time.Time
	isDrawn    bool
}

// update records that fraction, from 0 to 1, of the export is complete, and redraws at most once per [progressInterval].
func (p *progressLine) update(fraction float64) {
	if p.fraction = max(p.fraction, fraction); time.Since(p.lastUpdate) < progressInterval {
		return
	}
	if p.lastUpdate = time.Now(); readTerminalSize(p.output) != nil {
		p.isDrawn = true
		fmt.Fprintf(p.output, "\rroctap: exporting, %d%%%s", int(100*p.fraction), clearRight)
	}
}

func (p *progressLine) erase() {
	if p.isDrawn {
		fmt.Fprint(p.output, "\r", clearRight)
	}
}
