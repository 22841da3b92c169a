package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// maxColumns is the width that help, usage errors and tables must fit.
const maxColumns = 80

// newHelpCommand replaces cobra's help command, which exits with status 0 for an unknown command.
func newHelpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "help [COMMAND]",
		Short: "print the usage and the flags of a command",

		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			helpCommand, remainingArgs, err := cmd.Root().Find(args)
			if err == nil && !helpCommand.HasParent() {
				err = rejectUnknownCommand(helpCommand, remainingArgs)
			}
			if err != nil {
				return err
			}
			return helpCommand.Help()
		},
	}
}

// printHelp writes the usage line of cmd to w, followed by its subcommands or by its description and flags.
func printHelp(w io.Writer, cmd *cobra.Command) {
	fmt.Fprintln(w, "Usage:", cmd.UseLine())
	if cmd.HasSubCommands() {
		for _, group := range cmd.Groups() {
			fmt.Fprintf(w, "\n%s:\n", group.Title)
			for _, subcommand := range listCommands(cmd, group) {
				fmt.Fprintf(w, "  %-10s %s\n", subcommand.Name(), subcommand.Short)
			}
		}
		fmt.Fprint(w, "\nEach command has its own --help.\n")
		return
	}
	if cmd.Long != "" {
		fmt.Fprintf(w, "\n%s\n", cmd.Long)
	}
	if cmd.HasAvailableLocalFlags() {
		fmt.Fprint(w, "\n", cmd.LocalFlags().FlagUsagesWrapped(maxColumns))
	}
}

// listCommands returns the subcommands of parent that belong to group.
func listCommands(parent *cobra.Command, group *cobra.Group) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(parent.Commands()), func(cmd *cobra.Command) bool { return cmd.GroupID != group.ID })
}

// rejectUnknownCommand validates the root command's args. Cobra leaves one only if it matches no subcommand.
func rejectUnknownCommand(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unknown command %q; see roctap --help", args[0])
	}
	return nil
}

// expectArgs returns a validator that accepts from minCount to maxCount positional arguments.
// In its errors, description follows "COMMAND takes".
func expectArgs(minCount, maxCount int, description string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < minCount:
			return fmt.Errorf("missing argument\n%s takes %s", cmd.Name(), description)
		case len(args) > maxCount:
			return fmt.Errorf("unexpected argument %q\n%s takes %s", args[maxCount], cmd.Name(), description)
		}
		return nil
	}
}

// wrapFlagError adds a remedy to err, an error from parsing the flags of cmd. For an invalid value it moves the
// remedy to a second line, because pflag's single line exceeds [maxColumns].
func wrapFlagError(cmd *cobra.Command, err error) error {
	if valueErr, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return fmt.Errorf("invalid argument %q for --%s\n%w", valueErr.GetValue(), valueErr.GetFlag().Name, valueErr.Unwrap())
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}
