package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/google/pprof/driver"
	"github.com/google/pprof/profile"
)

// pprofPlugins implements the pprof driver's Fetcher, Symbolizer, ObjTool and UI. It supplies one profile,
// and no access to binaries or to the terminal.
type pprofPlugins struct {
	profile *profile.Profile
	stderr  io.Writer
}

var errNoBinaries = errors.New("roctap view does not open binaries; use go tool pprof")

func (p pprofPlugins) Fetch(string, time.Duration, time.Duration) (*profile.Profile, string, error) {
	return p.profile, "", nil
}

func (pprofPlugins) Open(string, uint64, uint64, uint64, string) (driver.ObjFile, error) {
	return nil, errNoBinaries
}

func (p pprofPlugins) PrintErr(args ...any) {
	printNotice(p.stderr, strings.TrimSpace(fmt.Sprint(args...)))
}

func (pprofPlugins) Disasm(string, uint64, uint64, bool) ([]driver.Inst, error) {
	return nil, errNoBinaries
}
func (pprofPlugins) Symbolize(string, driver.MappingSources, *profile.Profile) error { return nil }
func (pprofPlugins) ReadLine(string) (string, error)                                 { return "", io.EOF }
func (pprofPlugins) Print(...any)                                                    {}
func (pprofPlugins) IsTerminal() bool                                                { return false }
func (pprofPlugins) WantBrowser() bool                                               { return false }
func (pprofPlugins) SetAutoComplete(func(string) string)                             {}

// pprofFlags implements [driver.FlagSet]. It maps the names of string and Boolean flags to values; other flags keep their defaults.
type pprofFlags map[string]string

func (f pprofFlags) String(name, defaultValue, _ string) *string {
	return new(cmp.Or(f[name], defaultValue))
}

func (f pprofFlags) Bool(name string, defaultValue bool, _ string) *bool {
	return new(defaultValue || f[name] == "true")
}

func (pprofFlags) Int(_ string, defaultValue int, _ string) *int             { return &defaultValue }
func (pprofFlags) Float64(_ string, defaultValue float64, _ string) *float64 { return &defaultValue }
func (pprofFlags) StringList(_, _, _ string) *[]*string                      { return new([]*string) }
func (pprofFlags) ExtraUsage() string                                        { return "" }
func (pprofFlags) AddExtraUsage(string)                                      {}
func (pprofFlags) Parse(func()) []string                                     { return []string{"profile"} }
