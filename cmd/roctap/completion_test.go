package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
)

func TestCompletionOffersCommandsAndFlags(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	// Each script loads the completion file $1, and prints the candidates for the command line $2.
	for shell, script := range map[string]string{
		"bash": `. /usr/share/bash-completion/bash_completion; . "$1"
			COMP_LINE=$2 COMP_POINT=${#2} COMP_WORDS=($2); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
			__start_roctap; echo "${COMPREPLY[@]}"`,
		"fish": `source $argv[1]; complete -C $argv[2]`,
		"zsh": `zmodload zsh/zpty; zpty z zsh -fi
			zpty -w z "stty cols 400 rows 400; LISTMAX=400; fpath=(${1:h} \$fpath); autoload compinit; compinit -uD; bindkey -e"
			zpty -w z "zle-line-init() { LBUFFER='$2'; zle list-choices; zle -R; echo en''ded; exit }; zle -N zle-line-init"
			zpty -r z out '*ended*'; print -r -- $out`,
	} {
		t.Run(shell, func(t *testing.T) {
			file := saveOutput(t, "_roctap", "completion "+shell)
			for line, expected := range map[string][]string{
				"roctap v":         {"view", "version"},
				"roctap record --": listFlagNames(t, "record"),
				"roctap serve --":  listFlagNames(t, "serve"),
			} {
				args := []string{"-c", script, shell, file, line}
				if shell == "fish" { // fish has no $0
					args = slices.Delete(args, 2, 3)
				}
				got := testbed.RunCommand(t, shell, args...)
				for _, candidate := range expected {
					if !strings.Contains(got, candidate) {
						t.Errorf("the candidates for %q do not include %s:\n%s", line, candidate, got)
					}
				}
			}
		})
	}
}
