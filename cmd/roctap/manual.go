package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func newManualCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "manual",
		Short: "print the man page",
		Long:  "To read it: roctap manual | man -l -",
		Args:  expectArgs(0, 0, "no arguments"),
		RunE:  runManual,
	}
}

// runManual renders the command tree as one man page. The package cobra/doc can only write one page per command.
func runManual(cmd *cobra.Command, _ []string) error {
	var page strings.Builder
	page.WriteString(manualHeader)
	for _, group := range cmd.Root().Groups() {
		for _, subcommand := range listCommands(cmd.Root(), group) {
			writeCommandSection(&page, subcommand)
		}
	}
	page.WriteString(manualFooter)
	_, err := io.WriteString(cmd.OutOrStdout(), page.String())
	return err
}

// writeCommandSection appends the usage line, the description and the visible flags of cmd to page.
func writeCommandSection(page *strings.Builder, cmd *cobra.Command) {
	fmt.Fprintf(page, ".SS %s\n%s\n", escapeRoff(cmd.UseLine()), escapeRoff(formatSentence(cmd.Short)))
	if cmd.Long != "" {
		fmt.Fprintf(page, ".PP\n.nf\n%s\n.fi\n", escapeRoff(cmd.Long))
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		flagNames := "--" + flag.Name
		if flag.Shorthand != "" {
			flagNames = "-" + flag.Shorthand + ", " + flagNames
		}
		valueName, usage := pflag.UnquoteUsage(flag)
		if !slices.Contains([]string{"", "0", "false", "[]"}, flag.DefValue) {
			usage += " (default: " + flag.DefValue + ")"
		}
		fmt.Fprintf(page, ".TP\n\\fB%s\\fI %s\\fR\n%s\n", escapeRoff(flagNames), escapeRoff(valueName), escapeRoff(formatSentence(usage)))
	})
}

// formatSentence capitalizes text, which must begin with an ASCII character, and appends a period.
func formatSentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }

// escapeRoff escapes text so that roff parses no line as a request, and renders hyphens and quotes in ASCII.
func escapeRoff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\n", "\n\\&").Replace(text)
}

const manualHeader = `.TH ROCTAP 1 "" roctap
.SH NAME
roctap \- trace the memory copies of running ROCm programs
.SH SYNOPSIS
.B roctap
.I COMMAND
.RI [ flags ]
.SH DESCRIPTION
roctap records each memory copy between host and GPU with its call stack,
together with CPU and GPU clock frequencies.
It attaches to running processes with eBPF, and loads nothing into them.
Commands that trace need root; those that read a recording do not.
.SH COMMANDS
`

const manualFooter = `.SH EXIT STATUS
The exit status of the launched command, if there is one.
Otherwise 0 on success.
.SH FILES
.TP
.I /usr/share/doc/roctap
The full manual, with examples for systemd, Kubernetes and Slurm.
`
