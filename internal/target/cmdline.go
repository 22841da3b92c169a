package target

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
)

// maxCommandLineSize is the number of bytes of a command line that are kept.
const maxCommandLineSize = 8 << 10

const (
	secretMask = "***"
	// secretNamePattern matches a name with a word that suggests a secret, such as "--hf-token", "apiKey" and
	// "TOKEN_2", but not "--max-tokens" or "--tokenizer".
	secretNamePattern = `(?i:[\w.-]*(?:keys?|token|secrets?|passw(?:or)?ds?|passphrase|pass|pwd|credentials?|auth|authorization)` +
		`(?:id|[_.-][\w.-]*)?)`
)

var (
	secretFlagPattern       = regexp.MustCompile(`^--?` + secretNamePattern + `$`)
	secretAssignmentPattern = regexp.MustCompile(`^` + secretNamePattern + `=`)
	// embeddedSecretPattern matches NAME=VALUE, "NAME": "VALUE" and --NAME VALUE within one argument, which may be
	// a shell command or JSON.
	embeddedSecretPattern = regexp.MustCompile(`(` + secretNamePattern + `\\?["']?\s*[=:]\s*|(?:^|\s)--?` + secretNamePattern + `\s+)` +
		`(?:\\?"(?:[^"\\]|\\.)*"?|'[^']*'?|(?i:bearer |basic )?\S+)`)
	urlCredentialsPattern = regexp.MustCompile(`(://)[^/\s]+(@)`)
)

// readCommandLine returns the program and script of the task tid, or "" if they cannot be read. If storeArguments is set,
// it returns the whole command line, with its secrets masked.
func readCommandLine(tid int, storeArguments bool) string {
	file, err := os.Open(fmt.Sprintf("/proc/%d/cmdline", tid))
	if err != nil {
		return ""
	}
	defer file.Close()
	contents, _ := io.ReadAll(io.LimitReader(file, maxCommandLineSize)) // the data before an error is valid
	arguments := strings.Split(strings.TrimRight(string(contents), "\x00"), "\x00")
	if storeArguments {
		return maskSecrets(arguments)
	}
	executablePath, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", tid)) // "" if unknown
	return describeProgram(arguments, trimDeletedSuffix(executablePath))
}

// maskSecrets joins arguments with spaces. It replaces with [secretMask] the credentials in URLs, and each value whose
// name suggests a key, a token or a password.
func maskSecrets(arguments []string) string {
	maskedArguments := make([]string, len(arguments))
	isSecret := false // persists across arguments, because servers accept several keys after one flag
	for i, argument := range arguments {
		followsSecretFlag := i > 0 && secretFlagPattern.MatchString(arguments[i-1])
		isSecret = followsSecretFlag && !strings.HasPrefix(argument, "--") || isSecret && !strings.HasPrefix(argument, "-")
		if isSecret {
			maskedArguments[i] = secretMask
		} else if name := secretAssignmentPattern.FindString(argument); name != "" {
			maskedArguments[i] = name + secretMask
		} else {
			argument = embeddedSecretPattern.ReplaceAllString(argument, "${1}"+secretMask)
			maskedArguments[i] = urlCredentialsPattern.ReplaceAllString(argument, "${1}"+secretMask+"${2}")
		}
	}
	return strings.Join(maskedArguments, " ")
}
