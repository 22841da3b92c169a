package main

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/target"
)

var placeholderPattern = regexp.MustCompile(`\{\w+\}`)

// placeholders maps each placeholder of -o, such as "{host}", to its value. An unknown value is empty.
type placeholders map[string]string

// readPlaceholders returns the values for roctap's own process, which under mpirun or srun has the same job and rank
// as the launched command.
func readPlaceholders() placeholders {
	var currentProcess event.Process
	target.ReadOwner(&currentProcess, os.Getpid())
	host, _ := os.Hostname()
	return placeholders{
		"{host}": strings.ReplaceAll(host, "/", "_"), "{pid}": strconv.Itoa(os.Getpid()), "{job}": currentProcess.Job, "{rank}": currentProcess.Rank,
	}
}

// formatDefaultName returns the default output name for the start time now, with placeholders unexpanded. The name is
// unique among the tracers that a job launcher starts in one second, even in a directory that nodes share.
func (p placeholders) formatDefaultName(now time.Time) string {
	name := now.Format("roctap-20060102-150405")
	if p["{job}"] != "" {
		name += "-job{job}"
	}
	if p["{rank}"] != "" {
		name += "-rank{rank}"
	}
	if p["{job}"] != "" || p["{rank}"] != "" {
		name += "-{host}-{pid}"
	}
	return name
}

// expand replaces the placeholders in name, ignoring their case. It fails if one is undefined or has no value.
func (p placeholders) expand(name string) (expanded string, err error) {
	expanded = placeholderPattern.ReplaceAllStringFunc(name, func(placeholder string) string {
		value, exists := p[strings.ToLower(placeholder)]
		switch {
		case !exists:
			err = cmp.Or(err, fmt.Errorf("-o: unknown placeholder %s: use {host}, {pid}, {job} or {rank}", placeholder))
		case value == "":
			err = cmp.Or(err, fmt.Errorf("-o: placeholder %s has no value\nstart roctap itself with mpirun or srun, "+
				"or use {host} and {pid}", placeholder))
		}
		return value
	})
	return expanded, err
}
