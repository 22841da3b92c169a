package target

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
)

// interpreterSyntax describes the options that may precede an interpreter's script. Each pattern matches a whole
// argument. The patterns are allowlists: after any other option, such as -c or -e, the next operand may be code or a
// secret, so no script is stored.
type interpreterSyntax struct {
	name         *regexp.Regexp // the base name of the program
	option       *regexp.Regexp // an option that does not consume the next argument
	valueOption  *regexp.Regexp // an option whose value is the next argument
	moduleOption *regexp.Regexp // an option that names a module, in its first group or the next argument; may be nil
	runsProgram  bool           // the operand is a program, which may itself be an interpreter
}

// The letters of the options without a value, which may be combined in one argument.
const (
	pythonFlags = `[bBdEiIOPqRsStuvx]`
	shellFlags  = `[aefhiklmnpruvxBCEHP]`
	perlFlags   = `[aclnpsStTUwWX]`
	rubyFlags   = `[acdlnpsSvw]`
	// nodeValueOptions take a value, either after "=" or as the next argument.
	nodeValueOptions = `--(?:require|import|(?:experimental-)?loader|env-file|conditions|title)`
)

var interpreterSyntaxes = []interpreterSyntax{
	{
		name:         compileAnchored(`(?:python|pypy|platform-python)[\d.]*[dmt]*`),
		option:       compileAnchored(`-` + pythonFlags + `+|-` + pythonFlags + `*[WX].+`),
		valueOption:  compileAnchored(`-` + pythonFlags + `*[WX]|--check-hash-based-pycs`),
		moduleOption: compileAnchored(`-` + pythonFlags + `*m(.*)`),
	},
	{
		name:        compileAnchored(`-?(?:a|ba|da|z|c|tc)?sh`), // a login shell's name starts with "-"
		option:      compileAnchored(`[-+]` + shellFlags + `+|--(?:login|noprofile|norc|posix|verbose)`),
		valueOption: compileAnchored(`[-+]` + shellFlags + `*o|--(?:rcfile|init-file)`),
	},
	{
		name:        compileAnchored(`perl[\d.]*`),
		option:      compileAnchored(`-` + perlFlags + `+|-` + perlFlags + `*[IMm]\S+`),
		valueOption: compileAnchored(`-` + perlFlags + `*I`),
	},
	{
		name:        compileAnchored(`ruby[\d.]*`),
		option:      compileAnchored(`-` + rubyFlags + `+|-` + rubyFlags + `*[CEIr].+|-W\d?|--y?jit|--(?:en|dis)able[-=].+`),
		valueOption: compileAnchored(`-` + rubyFlags + `*[CEIr]`),
	},
	{
		name: compileAnchored(`node(?:js)?`),
		option: compileAnchored(`--(?:inspect|inspect-brk|no-warnings|no-deprecation|expose-gc|enable-source-maps|watch)|` +
			`(?:` + nodeValueOptions + `|--inspect|--inspect-brk|--max-[\w-]+)=.*`),
		valueOption: compileAnchored(`-r|` + nodeValueOptions),
	},
	{
		name:        compileAnchored(`ld(?:-[\w.-]+)?\.so[\d.]*|busybox`),
		option:      compileAnchored(`--inhibit-cache`),
		valueOption: compileAnchored(`--(?:library-path|preload|audit|argv0|inhibit-rpath|glibc-hwcaps-(?:prepend|mask))`),
		runsProgram: true,
	},
}

// titleArgumentsPattern matches the part of a process title that may hold arguments: from the first character that is not
// part of a name such as "VLLM::Worker_TP0" or "ray::Actor.step", or from the end of a URL's scheme.
var titleArgumentsPattern = regexp.MustCompile(`(?s)(?::?[^\pL\pN_.:/+-]|://).*`)

func compileAnchored(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`^(?s:` + pattern + `)$`)
}

// describeProgram returns the program or title in arguments[0] and, for an interpreter, its script or module. It omits
// every other argument. executablePath is the target of /proc/PID/exe, or "" if that is unknown.
func describeProgram(arguments []string, executablePath string) string {
	// setproctitle can put a whole command line into arguments[0], which then looks like a path with spaces.
	program := titleArgumentsPattern.ReplaceAllString(arguments[0], "")
	switch {
	case program == arguments[0]:
	case strings.Contains(program, "/") || arguments[0] == path.Base(executablePath):
		program = cmp.Or(executablePath, program)
	default:
		return program
	}
	return strings.Join(append([]string{program}, findScript(arguments)...), " ")
}

// findScript returns the words that identify what the interpreter arguments[0] runs: a script, "-m" and a module, or a
// program and its script. It returns nil if arguments[0] is not an interpreter, or if the script cannot be identified.
func findScript(arguments []string) []string {
	index := slices.IndexFunc(interpreterSyntaxes, func(s interpreterSyntax) bool { return s.name.MatchString(path.Base(arguments[0])) })
	if index < 0 {
		return nil
	}
	syntax := &interpreterSyntaxes[index]
	for remainingArguments := arguments[1:]; len(remainingArguments) > 0; remainingArguments = remainingArguments[1:] {
		switch argument := remainingArguments[0]; {
		case syntax.option.MatchString(argument):
		case syntax.valueOption.MatchString(argument) && len(remainingArguments) > 1:
			remainingArguments = remainingArguments[1:]
		case syntax.moduleOption != nil && syntax.moduleOption.MatchString(argument):
			if module := syntax.moduleOption.FindStringSubmatch(argument)[1]; module != "" {
				return []string{"-m", module}
			}
			return append([]string{"-m"}, remainingArguments[1:min(2, len(remainingArguments))]...)
		case argument == "--":
			return syntax.describeOperand(remainingArguments[1:])
		default:
			return syntax.describeOperand(remainingArguments)
		}
	}
	return nil
}

// describeOperand returns the script or program in operands[0], or nil if that is missing, an option or a URL.
func (s *interpreterSyntax) describeOperand(operands []string) []string {
	if len(operands) == 0 || operands[0] == "" || strings.ContainsAny(operands[0][:1], "-+") || strings.Contains(operands[0], "://") {
		return nil
	}
	if s.runsProgram {
		return append([]string{operands[0]}, findScript(operands)...)
	}
	return operands[:1]
}
