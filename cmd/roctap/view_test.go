package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/pprofout"
	"github.com/roctap/roctap/rocpd"
)

// writeRecordingAndProfile writes PREFIX.db and PREFIX.pb.gz, and returns the prefix.
func writeRecordingAndProfile(t *testing.T) string {
	t.Helper()
	prefix := filepath.Join(t.TempDir(), "run")
	writer, err := rocpd.Create(prefix + ".db")
	if err != nil {
		t.Fatal(err)
	}
	builder := pprofout.New()
	var encoded bytes.Buffer
	if err := errors.Join(eventtest.GenerateStream(1, 20, event.Tee(writer, builder)), writer.Close(),
		builder.Write(&encoded), os.WriteFile(prefix+".pb.gz", encoded.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	return prefix
}

// startView runs roctap view with args and an empty PATH until the test ends, and returns its URL.
func startView(t *testing.T, args ...string) string {
	t.Helper()
	t.Setenv("PATH", "")
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	stdoutReader, stdout := io.Pipe()
	viewErrors := make(chan error, 1)
	go func() {
		viewErrors <- run(append([]string{"view"}, args...), stdout, io.Discard)
		stdout.Close()
	}()
	line, err := bufio.NewReader(stdoutReader).ReadString('\n')
	if err != nil {
		t.Fatalf("view printed no URL, and returned %v", <-viewErrors)
	}
	t.Cleanup(func() {
		if err := errors.Join(syscall.Kill(os.Getpid(), syscall.SIGINT), <-viewErrors); err != nil {
			t.Errorf("view returned %v after SIGINT, expected nil", err)
		}
	})
	return strings.TrimSpace(line)
}

func getViewPage(t *testing.T, address, host string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Host = host
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	bodyBytes, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(bodyBytes)
}

func TestViewDefaultsToFlameGraph(t *testing.T) {
	prefix := writeRecordingAndProfile(t)
	for _, suffix := range []string{"", ".db", ".pb.gz"} {
		t.Run("run"+suffix, func(t *testing.T) {
			address := startView(t, prefix+suffix)
			for _, page := range []string{"?si=bytes", "flamegraph?si=blocked&tagroot=gpu", "top?si=bytes"} {
				status, body := getViewPage(t, address+page, "")
				if status != http.StatusOK || !strings.Contains(body, "hipMemcpyAsync") || strings.Contains(body, "<b>ü") {
					t.Errorf("page %q has status %d and the body %.200s; expected status 200, the traced function and escaped text", page, status, body)
				}
				if page[0] == '?' && !strings.Contains(body, "stackViewer(") {
					t.Errorf("the first page is %.200s, expected a flame graph", body)
				}
			}
		})
	}
}

func TestViewOpensOnTimeWithLineNumbers(t *testing.T) {
	_, body := getViewPage(t, startView(t, writeUploads(t, t.TempDir(), 0, 1)), "")
	if !strings.Contains(body, "<title>train blocked</title>") || !strings.Contains(body, "step:7") {
		t.Errorf("the page begins %.300s; expected the title \"train blocked\", and the line step:7", body)
	}
}

func TestViewFlameGraphMergesLabelsUnlessFiltered(t *testing.T) {
	address := startView(t, writeUploads(t, t.TempDir(), 0, 10)) // to two GPUs in turn, from one stack
	for query, expectedCopyCount := range map[string]int{"": 10, "&tf=gpu=gpu0": 5, "&ti=gpu=gpu0": 5} {
		_, body := getViewPage(t, address+"flamegraph?si=calls"+query, "")
		if stacks := regexp.MustCompile(`"Value":[1-9]\d*`).FindAllString(body, -1); !slices.Equal(stacks, []string{fmt.Sprint(`"Value":`, expectedCopyCount)}) {
			t.Errorf("the flame graph with the query %q has the stacks %q, expected one with the value %d", query, stacks, expectedCopyCount)
		}
	}
}

func TestViewSumsFiltersAndSubtractsFiles(t *testing.T) {
	directory := t.TempDir()
	t.Chdir(directory)
	for rank, copyCount := range []int{10, 4} {
		writeUploads(t, directory, rank, copyCount)
		if _, _, err := runLine(fmt.Sprintf("export rank%d.db -o profile%d.pb.gz", rank, rank)); err != nil {
			t.Fatal(err)
		}
	}
	for arguments, expectedCopyCount := range map[string]int{
		"rank0 rank1": 14, "profile0 profile1": 14, "rank0 rank1 --pid 1001": 4, "rank0 --gpu 0": 5,
		"rank0 --base profile1": 6, "rank0 --base rank1 --pid 1000 --to 2ms": 0,
	} {
		t.Run(arguments, func(t *testing.T) {
			_, body := getViewPage(t, startView(t, strings.Fields(arguments)...)+"download", "")
			p, err := profile.ParseData([]byte(body))
			testbed.RequireNoError(t, err)
			var copyCount int
			for _, sample := range p.Sample {
				copyCount += int(sample.Value[1])
			}
			if copyCount != expectedCopyCount {
				t.Errorf("view %s shows %d copies, expected %d", arguments, copyCount, expectedCopyCount)
			}
		})
	}
}

func TestViewFallsBackToDatabase(t *testing.T) {
	prefix := writeRecordingAndProfile(t)
	if err := errors.Join(os.Truncate(prefix+".pb.gz", 0), os.WriteFile(prefix, []byte("the program"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if loadedProfile, err := loadProfile(prefix); err != nil || len(loadedProfile.Sample) == 0 {
		t.Fatalf("loadProfile returned the error %v or no samples, expected a profile with samples", err)
	}
}

func TestViewRequiresSecretAndLoopbackHost(t *testing.T) {
	address := startView(t, writeRecordingAndProfile(t))
	parsedURL, err := url.Parse(address)
	if err != nil || parsedURL.Hostname() != "127.0.0.1" {
		t.Fatalf("view printed the URL %q (parse error: %v), expected a loopback address", address, err)
	}
	for _, test := range []struct {
		address, host string
		expected      int
	}{
		{address, "localhost:9000", http.StatusOK},
		{strings.TrimSuffix(address, "/"), "", http.StatusOK},
		{address, "roctap.invalid", http.StatusForbidden},
		{address, "localhost.invalid:" + parsedURL.Port(), http.StatusForbidden},
		{"http://" + parsedURL.Host + "/flamegraph", "", http.StatusForbidden},
		{address + "nothing", "", http.StatusNotFound},
	} {
		if status, _ := getViewPage(t, test.address, test.host); status != test.expected {
			t.Errorf("%s with Host %q: status %d, expected %d", test.address, test.host, status, test.expected)
		}
	}
}

func TestViewRejectsInvalidInput(t *testing.T) {
	prefix := writeRecordingAndProfile(t)
	busyListener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer busyListener.Close()
	_, busyPort, _ := net.SplitHostPort(busyListener.Addr().String())
	if err := errors.Join(os.Truncate(prefix+".db", 40000), os.Truncate(prefix+".pb.gz", 100)); err != nil {
		t.Fatal(err)
	}
	for expected, args := range map[string][]string{
		"takes the files":        {},
		"no such file":           {prefix + "-missing"},
		"not a regular file":     {filepath.Dir(prefix)},
		"truncated":              {prefix + ".db"},
		"complete pprof":         {prefix + ".pb.gz"},
		"another --port":         {"--port", busyPort, prefix},
		"no sample type":         {"--sample-type", "heap", writeUploads(t, t.TempDir(), 0, 1)},
		"requires the recording": {"--to", "1s", os.Args[0]},
		"invalid argument":       {"--port", "70000", prefix},
	} {
		if err := run(append([]string{"view"}, args...), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("view %q returned %v, expected an error that contains %q", args, err, expected)
		}
	}
}
