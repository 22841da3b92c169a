package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// The Makefile sets version and commit with -ldflags -X. If they are empty, the Go build information is used.
var version, commit string

// pseudoVersionPattern matches the version that go install gives an untagged commit, and captures the commit hash.
var pseudoVersionPattern = regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`)

// buildInfo identifies the build of roctap.
type buildInfo struct {
	Version string `json:"version"`
	Commit  string `json:"commit"`
	Go      string `json:"go"`
}

func readBuildInfo() buildInfo {
	b := buildInfo{Version: version, Commit: commit, Go: runtime.Version()}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = cmp.Or(b.Commit, setting.Value)
			}
		}
	}
	if match := pseudoVersionPattern.FindStringSubmatch(b.Version); match != nil {
		b.Commit = cmp.Or(b.Commit, match[1])
	}
	b.Version, b.Commit = cmp.Or(b.Version, "unknown"), cmp.Or(b.Commit, "unknown")
	return b
}

func (b buildInfo) String() string {
	return fmt.Sprintf("roctap %s, commit %s, built with %s", b.Version, b.Commit, b.Go)
}

type versionCommand struct{ asJSON bool }

func newVersionCommand() *cobra.Command {
	c := &versionCommand{}
	cmd := &cobra.Command{
		Use:   "version [flags]",
		Short: "print the version and the commit",
		Args:  expectArgs(0, 0, "no arguments"),
		RunE:  c.run,
	}
	cmd.Flags().BoolVar(&c.asJSON, "json", false, "print JSON")
	return cmd
}

func (c *versionCommand) run(cmd *cobra.Command, _ []string) error {
	if c.asJSON {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(readBuildInfo())
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), readBuildInfo())
	return err
}
