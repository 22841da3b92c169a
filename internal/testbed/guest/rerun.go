package guest

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
)

// isolationVariable indicates to a re-executed test binary whether it runs in a guest or in a PID namespace.
const (
	isolationVariable = "ROCTAP_TEST_ISOLATION"
	inGuest           = "guest"
	inNamespace       = "namespace"
)

const (
	// testTimeout stops a re-executed test binary with a goroutine dump, before go test's default timeout stops its parent.
	testTimeout = 7 * time.Minute
	bootTimeout = time.Minute
)

const noTestsWarning = "testing: warning: no tests to run"

var (
	errFailed     = errors.New("a test failed")
	errSkipped    = errors.New("a test was skipped")
	errNoTests    = errors.New("no test matches the pattern")
	errUnfinished = errors.New("the tests did not finish")
)

// buildTestCommand returns the command that runs the current binary's tests that match pattern.
func buildTestCommand(pattern string) ([]string, error) {
	executable, err := os.Executable()
	return []string{executable, "-test.v", "-test.run=" + pattern, "-test.timeout=" + testTimeout.String()}, err
}

// reportResult skips or fails t according to err, the result of a re-executed test binary that ran in environment.
func reportResult(t *testing.T, environment string, err error) {
	t.Helper()
	if errors.Is(err, errSkipped) {
		testbed.SkipMissingDependency(t, "%s: %v", environment, err)
	}
	if err != nil {
		t.Fatalf("%s: %v", environment, err)
	}
}

// runAndParse runs cmd, whose standard output is that of a [buildTestCommand], streams it to the log, and returns the
// result.
func runAndParse(t *testing.T, cmd *exec.Cmd) error {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	var resultErr error
	hasFinished := false
	for lineReader := bufio.NewReader(stdout); ; {
		line, err := lineReader.ReadString('\n')
		if err != nil {
			break
		}
		line = strings.TrimRight(line, "\r\n")
		fmt.Fprintln(t.Output(), "|", line) // the prefix prevents go test from parsing the line
		switch trimmedLine := strings.TrimSpace(line); {
		case line == "PASS":
			hasFinished = true
		case line == "FAIL": // init.sh also prints this if the binary's exit status is non-zero
			hasFinished, resultErr = true, errFailed
		case strings.HasPrefix(trimmedLine, "--- SKIP: "):
			resultErr = errSkipped
		case line == noTestsWarning:
			resultErr = errNoTests
		}
	}
	if !hasFinished {
		resultErr = errUnfinished
	}
	exitErr := cmd.Wait()
	if exitErr != nil && hasFinished {
		resultErr = errFailed
	}
	if strings.Contains(stderr.String(), noTestsWarning) { // only a guest merges the two streams
		resultErr = errNoTests
	}
	if err := errors.Join(resultErr, exitErr); err != nil {
		return fmt.Errorf("%w\n%s", err, stderr.String())
	}
	return nil
}
