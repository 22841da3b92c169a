// Roctap traces the memory copies of running ROCm programs. Run it without arguments to list its commands.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roctap/roctap/internal/textfmt"
)

// exitStatus is an error that sets the process's exit status and prints nothing. Any diagnostic is already printed.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	err := run(os.Args[1:], os.Stdout, os.Stderr)
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		printError(os.Stderr, err)
		os.Exit(1)
	}
}

// run executes the command line args, which excludes the program name.
func run(args []string, stdout, stderr io.Writer) error {
	root := newRootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra replaces a nil slice with os.Args
	root.SetOut(stdout)
	root.SetErr(stderr)
	return root.Execute()
}

// newRootCommand builds the command tree, from which the help, the man page and the completions are all generated.
func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:     "roctap COMMAND [flags]",
		Version: readBuildInfo().String(),
		Args:    rejectUnknownCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			printHelp(cmd.ErrOrStderr(), cmd)
			return exitStatus(2)
		},
		// main prints errors, so that it can escape them.
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.Flags().SetInterspersed(false) // report an unknown command rather than the flags that follow it
	root.Flags().Bool("version", false, "print the version and the commit")
	root.PersistentFlags().BoolP("help", "h", false, "print the usage and the flags")
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetHelpFunc(func(cmd *cobra.Command, _ []string) { printHelp(cmd.OutOrStdout(), cmd) })
	root.SetHelpCommand(newHelpCommand())
	root.SetFlagErrorFunc(wrapFlagError)

	addCommandGroup(root, "Tracing", newDumpCommand(), newRecordCommand(), newServeCommand(), newTopCommand())
	addCommandGroup(root, "Analysis", newExportCommand(), newReportCommand(), newViewCommand(), newWavesCommand())
	addCommandGroup(root, "System", newAgentsCommand(), newDoctorCommand())
	addCommandGroup(root, "Other", newCompletionCommand(), newManualCommand(), newVersionCommand())
	return root
}

// addCommandGroup adds commands to root, to be listed under title.
func addCommandGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		cmd.DisableFlagsInUseLine = true
		cmd.Flags().SortFlags = false
		root.AddCommand(cmd)
	}
}

// printError writes each line of err to stderr, with the program name as a prefix and control characters escaped.
func printError(stderr io.Writer, err error) {
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(stderr, "roctap:", textfmt.EscapeNonPrintable(line))
	}
}
