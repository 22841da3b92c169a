package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newCompletionCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "completion bash | zsh | fish",
		Short:     "print the completion script for a shell",
		Long:      "The script for bash requires the bash-completion package.",
		Args:      expectArgs(1, 1, "one shell: bash, zsh or fish"),
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE:      runCompletion,
	}
}

func runCompletion(cmd *cobra.Command, args []string) error {
	const includeDescriptions = true
	root, stdout := cmd.Root(), cmd.OutOrStdout()
	switch args[0] {
	case "bash":
		return root.GenBashCompletionV2(stdout, includeDescriptions)
	case "zsh":
		return root.GenZshCompletion(stdout)
	case "fish":
		return root.GenFishCompletion(stdout, includeDescriptions)
	}
	return fmt.Errorf("unsupported shell %q: specify bash, zsh or fish", args[0])
}
