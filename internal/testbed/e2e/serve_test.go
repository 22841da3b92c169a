package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/crypto/bcrypt"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/guest"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

const loopbackListenFlag = "--web.listen-address=127.0.0.1:0"

// serveProcess is a running `roctap serve` and its listen address.
type serveProcess struct {
	*tracetest.Run
	address string
}

func waitForServer(t testing.TB, run *tracetest.Run) serveProcess {
	t.Helper()
	address := strings.TrimPrefix(run.WaitForStderr(t, "roctap: listening on "), "roctap: listening on ")
	run.WaitForTracing(t)
	return serveProcess{run, address}
}

// serveWorkload starts w, and attaches `roctap serve` with flags when w pauses at PointReady.
func serveWorkload(t *testing.T, w *testbed.Workload, flags ...string) (serveProcess, *testbed.Process) {
	t.Helper()
	testbed.RequireRoot(t)
	process := startUntilReady(t, w)
	args := append([]string{"serve", loopbackListenFlag, "--sysroot", w.Sysroot.Dir, "-p", strconv.Itoa(process.PID)}, flags...)
	return waitForServer(t, tracetest.Start(t, args...)), process
}

// fetchURL returns the status and body of an HTTP GET of address. If the request fails, it returns 0 and the error text.
func fetchURL(address string) (status int, body string) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // this transport also ignores proxy settings
	response, err := client.Get(address)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	bodyBytes, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(bodyBytes)
}

// sumMetric returns the sum of the series whose name and labels match the regular expression pattern.
func (s serveProcess) sumMetric(pattern string) (sum float64) {
	_, metrics := fetchURL("http://" + s.address + "/metrics")
	for _, match := range regexp.MustCompile(`(?m)^`+pattern+`.* (\S+)$`).FindAllStringSubmatch(metrics, -1) {
		value, _ := strconv.ParseFloat(match[1], 64)
		sum += value
	}
	return sum
}

func sumCopiedBytes(t *testing.T, w *testbed.Workload) (totalBytes float64) {
	t.Helper()
	for _, call := range w.ReadCopies(t) {
		totalBytes += float64(call.Bytes)
	}
	if totalBytes == 0 {
		t.Fatal("the workload's call log has no copies, expected at least one")
	}
	return totalBytes
}

func getPrometheusToolPath(name string) string {
	return filepath.Join(testbed.RepositoryRoot(), ".build/prometheus/usr/bin", name)
}

// startPrometheus starts a Prometheus that scrapes targets. evaluateQuery evaluates an expression, and returns -1
// unless it has exactly one result.
func startPrometheus(t *testing.T, targets ...string) (evaluateQuery func(string) float64) {
	targetsJSON, _ := json.Marshal(targets)
	config := fmt.Sprintf("scrape_configs: [{job_name: roctap, scrape_interval: 1s, static_configs: [{targets: %s}]}]", targetsJSON)
	run := tracetest.StartCommand(t, newToolCommand(t, getPrometheusToolPath("prometheus"), loopbackListenFlag,
		"--config.file", writeTempFile(t, "prometheus.yml", config), "--storage.tsdb.path", t.TempDir()))
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(run.WaitForStderr(t, `msg="Listening on"`))
	return func(expression string) float64 {
		var response struct {
			Data struct {
				Result []struct{ Value [2]json.Number }
			}
		}
		_, body := fetchURL("http://" + address + "/api/v1/query?query=" + url.QueryEscape(expression))
		if json.Unmarshal([]byte(body), &response) != nil || len(response.Data.Result) != 1 {
			return -1
		}
		value, _ := response.Data.Result[0].Value[1].Float64()
		return value
	}
}

func TestPrometheusSumsTwoServers(t *testing.T) {
	release := testbed.NewestRelease(t)
	var (
		workloads []*testbed.Workload
		servers   []serveProcess
	)
	for rank := range 2 {
		w := release.NewScriptWorkload(t, release.GenerateScript(uint64(rank), testbed.RandomConfig{}),
			testbed.PauseAt(testbed.PointReady, testbed.PointDone), testbed.WithEnv(fmt.Sprint("RANK=", rank)))
		s, process := serveWorkload(t, w)
		process.Resume(t)
		process.WaitForPause(t, testbed.PointDone)
		workloads, servers = append(workloads, w), append(servers, s)
	}

	evaluateQuery := startPrometheus(t, servers[0].address, servers[1].address)
	copyCount := float64(len(workloads[0].ReadCopies(t)) + len(workloads[1].ReadCopies(t)))
	tracetest.WaitUntil(t, "Prometheus has every copy", func() bool { return evaluateQuery("sum(roctap_copies_total)") >= copyCount })
	// A scrape is not atomic, so the other metrics may reach their final values one scrape later.
	for expression, expected := range map[string]float64{
		`sum(roctap_copies_total)`:                           copyCount,
		`sum(roctap_copy_size_bytes_bucket{le="+Inf"})`:      copyCount,
		`sum(roctap_copy_bytes_total)`:                       sumCopiedBytes(t, workloads[0]) + sumCopiedBytes(t, workloads[1]),
		`sum(roctap_copy_bytes_total{rank="1"})`:             sumCopiedBytes(t, workloads[1]),
		`sum(roctap_lost_total{kind="copies"})`:              0,
		`max(roctap_gpu_power_watts{gpu="1"})`:               float64(testbed.InitialMetrics(1).Watts),
		`count(process_cpu_seconds_total{job="roctap"} > 0)`: 2,
	} {
		tracetest.WaitUntil(t, fmt.Sprintf("%s is %g", expression, expected), func() bool { return evaluateQuery(expression) == expected })
	}

	_, metrics := fetchURL("http://" + servers[0].address + "/metrics")
	checkCommand := newToolCommand(t, getPrometheusToolPath("promtool"), "check", "metrics")
	checkCommand.Stdin = strings.NewReader(metrics)
	if diagnostics := runTool(t, checkCommand); diagnostics != "" || !strings.Contains(metrics, "roctap_copy_bytes_total") {
		t.Errorf("promtool printed %q, expected no diagnostics and roctap_copy_bytes_total in:\n%s", diagnostics, metrics)
	}
	if status, body := fetchURL("http://" + servers[0].address + "/debug/pprof/profile?seconds=1"); status != http.StatusForbidden {
		t.Errorf("a profile request without authentication configured has status %d and the body %q, expected a refusal", status, body)
	}
}

func TestServeProfileIncludesEarlierStacks(t *testing.T) {
	var s testbed.Script
	host, device := s.Alloc(testbed.Pinned, 0, 4096), s.Alloc(testbed.Device, 0, 4096)
	s.MarkReady()
	s.Repeat(1e5, func() {
		s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: device, Src: host})
		s.Sleep(5 * time.Millisecond)
	})
	passwordHash, _ := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	configPath := writeTempFile(t, "web.yml", "basic_auth_users: {admin: '"+string(passwordHash)+"'}")
	server, process := serveWorkload(t, testbed.NewestRelease(t).NewScriptWorkload(t, &s, testbed.PauseAt(testbed.PointReady)),
		"--max-overhead=none", "--web.config.file", configPath)
	if status, _ := fetchURL("http://" + server.address + "/debug/pprof/profile?seconds=1"); status != http.StatusUnauthorized {
		t.Errorf("a profile request without a password has status %d, expected 401", status)
	}
	server.address = "admin:secret@" + server.address
	process.Resume(t)
	tracetest.WaitUntil(t, "the stack has been defined before the profile starts", func() bool { return server.sumMetric("roctap_copies_total") > 10 })

	endpoint := "http://" + server.address + "/debug/pprof/profile?seconds=2"
	pprofCommand := newToolCommand(t, "go", "tool", "pprof", "-traces", endpoint)
	pprofCommand.Env = append(os.Environ(), "PPROF_TMPDIR="+t.TempDir())
	if traces := runTool(t, pprofCommand); !regexp.MustCompile(`(?s)B +hipMemcpy\n.* main\n`).MatchString(traces) {
		t.Errorf("the profile has no copy from main:\n%s", traces)
	}

	testbed.RequireNoError(t, os.WriteFile(configPath, nil, 0o600))
	if status, _ := fetchURL(endpoint); status != http.StatusForbidden {
		t.Errorf("a profile request has status %d after the last user was removed, expected a refusal", status)
	}
}

func TestServeCountsExactlyWhileClientsHang(t *testing.T) {
	w := testbed.NewestRelease(t).NewScriptWorkload(t, newUploadScript(997, 4096), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
	server, process := serveWorkload(t, w, "--web.open-profiles")
	var clients []net.Conn
	for i := range 300 {
		client, err := net.Dial("tcp", server.address)
		testbed.RequireNoError(t, err)
		defer client.Close()
		clients = append(clients, client)
		fmt.Fprint(client, []string{"GET /met", "GET /debug/pprof/profile HTTP/1.0\r\n\r\n"}[i%2])
	}
	process.Resume(t)
	process.WaitForPause(t, testbed.PointDone)
	for _, client := range clients {
		client.Close()
	}
	tracetest.WaitUntil(t, "every copy is counted", func() bool { return server.sumMetric("roctap_copy_bytes_total") == 997*4096 })
	process.Wait(t)
	if result := server.Wait(t); result.ExitStatus != 0 {
		t.Errorf("expected status 0 after the target exited: %v", result)
	}
}

func TestServeRejectsInvalidFlagsBeforeTracing(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.RequireNoError(t, err)
	defer listener.Close()
	for flag, expected := range map[string]string{
		"--web.listen-address=" + listener.Addr().String():                  "address already in use",
		"--web.listen-address=9477":                                         "missing port",
		"--web.config.file=" + writeTempFile(t, "web.yml", "basic_auth: x"): "basic_auth not found",
	} {
		if result := tracetest.Start(t, "serve", flag, "--", "true").Wait(t); result.ExitStatus != 1 || !strings.Contains(result.Stderr, expected) {
			t.Errorf("%s: expected %q: %v", flag, expected, result)
		}
	}
}

// measureDoubleMappedBytes returns how many bytes the resident set size of process pid counts twice. The data pages of
// a ring buffer are mapped twice, read-only, after one producer page.
func measureDoubleMappedBytes(b *testing.B, pid int) (totalBytes float64) {
	process, err := procfs.NewProc(pid)
	testbed.RequireNoError(b, err)
	mappings, err := process.ProcMaps()
	testbed.RequireNoError(b, err)
	for _, m := range mappings {
		if m.Pathname == "anon_inode:bpf-map" && !m.Perms.Write {
			totalBytes += float64(int(m.EndAddr-m.StartAddr)-os.Getpagesize()) / 2
		}
	}
	return totalBytes
}

// BenchmarkIdleServe measures serve on a machine with eight GPUs and no ROCm process.
// The targets are under 0.5 %core and 60 MB.
func BenchmarkIdleServe(b *testing.B) {
	sysroot := testbed.NewSysroot(b, testbed.Machine{GPUs: 8})
	cmd := guest.NamespaceCommand(b, testbed.BuildRoctap(b), "serve", loopbackListenFlag, "--sysroot", sysroot.Dir)
	server := waitForServer(b, tracetest.StartCommand(b, cmd))
	readCPUTime := func() (cpuTime time.Duration) {
		threads, _ := procfs.AllThreads(server.PID)
		for _, thread := range threads {
			stat, _ := thread.Schedstat()
			cpuTime += time.Duration(stat.RunningNanoseconds)
		}
		return cpuTime
	}
	const warmUpTime = 2 * time.Second // excluded from the measurement
	time.Sleep(warmUpTime)
	initialCPUTime, residentBytes := readCPUTime(), 0.0
	for b.Loop() {
		time.Sleep(15 * time.Second) // Prometheus's usual interval
		residentBytes = server.sumMetric("process_resident_memory_bytes")
	}
	b.ReportMetric(100*(readCPUTime()-initialCPUTime).Seconds()/b.Elapsed().Seconds(), "%core")
	b.ReportMetric((residentBytes-measureDoubleMappedBytes(b, server.PID))/1e6, "MB")
	server.Signal(b, syscall.SIGTERM)
	if result := server.Wait(b); result.ExitStatus != 0 || residentBytes == 0 {
		b.Errorf("serve ended with %v, expected status 0 and a resident memory metric", result)
	}
}
