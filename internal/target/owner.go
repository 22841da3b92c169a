package target

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/roctap/roctap/event"
)

// maxEnvironmentSize is the number of bytes of an environment that are searched. With environment modules, an
// environment can have tens of kilobytes.
const maxEnvironmentSize = 1 << 20

// Each pattern matches one whole component of a cgroup path, as the cgroupfs and systemd drivers name it.
var (
	containerDirectoryPattern = regexp.MustCompile(`^(?:(?:docker|cri-containerd|crio|libpod|nerdctl)-|.*:)?([0-9a-f]{64})(?:\.scope)?$`)
	podDirectoryPattern       = regexp.MustCompile(`^(?:.*kubepods.*-)?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){4}[0-9a-f]{8})(?:\.slice(?::.*)?)?$`)
	jobDirectoryPattern       = regexp.MustCompile(`^job_([0-9]{1,10})$`)
	// From 26.05, Slurm names a job's cgroup v2 directory by its SLUID: "s" and 64 bits in Crockford's base 32.
	sluidDirectoryPattern = regexp.MustCompile(`^s[0-9A-F][0-9A-HJKMNP-TV-Z]{12}$`)
)

// ReadOwner sets the container, pod, job and rank of p to those of the task tid. A field that cannot be read stays
// empty. The task's user controls its environment and possibly its cgroup's name, so only decimal ids, hexadecimal ids
// and SLUIDs are accepted.
func ReadOwner(p *event.Process, tid int) {
	setOwnerFromCgroups(p, readProcRecords(tid, "cgroup", "\n", 64<<10))
	setOwnerFromEnvironment(p, readProcRecords(tid, "environ", "\x00", maxEnvironmentSize))
}

// readProcRecords returns the complete records within the first maxSize bytes of /proc/tid/fileName. Each record
// ends with terminator. The result is empty if the file cannot be opened.
func readProcRecords(tid int, fileName, terminator string, maxSize int64) string {
	file, err := os.Open(fmt.Sprintf("/proc/%d/%s", tid, fileName))
	if err != nil {
		return ""
	}
	defer file.Close()
	contents, _ := io.ReadAll(io.LimitReader(file, maxSize)) // the data before an error is valid
	records := string(contents)
	return records[:strings.LastIndex(records, terminator)+1]
}

// setOwnerFromCgroups sets the empty ids of p from cgroups, the contents of /proc/PID/cgroup. It uses the outermost
// match for each id, because the user of a container or a job can name the cgroups inside it.
func setOwnerFromCgroups(p *event.Process, cgroups string) {
	extractID := func(pattern *regexp.Regexp, directory string) string {
		if match := pattern.FindStringSubmatch(directory); match != nil {
			return match[1]
		}
		return ""
	}
	for line := range strings.SplitSeq(cgroups, "\n") {
		p.Job = cmp.Or(p.Job, findSlurmJob(line))
		for directory := range strings.SplitSeq(line, "/") {
			p.Container = cmp.Or(p.Container, extractID(containerDirectoryPattern, directory))
			p.Pod = cmp.Or(p.Pod, strings.ReplaceAll(extractID(podDirectoryPattern, directory), "_", "-"))
		}
	}
}

// findSlurmJob returns the job id or SLUID of the outermost job directory in cgroupPath, or "" if there is none.
func findSlurmJob(cgroupPath string) string {
	isUnderSlurm, parentDirectory := false, ""
	for directory := range strings.SplitSeq(cgroupPath, "/") {
		if strings.HasPrefix(directory, "user@") { // systemd delegates this subtree, so the user chooses its names
			break
		}
		if match := jobDirectoryPattern.FindStringSubmatch(directory); isUnderSlurm && match != nil {
			return match[1]
		}
		if strings.HasSuffix(parentDirectory, "slurmstepd.scope") && sluidDirectoryPattern.MatchString(directory) {
			return directory
		}
		isUnderSlurm, parentDirectory = isUnderSlurm || strings.Contains(directory, "slurm"), directory
	}
	return ""
}

// setOwnerFromEnvironment sets the rank of p, and its job if that is empty, from environment, the contents of
// /proc/PID/environ.
func setOwnerFromEnvironment(p *event.Process, environment string) {
	environment = "\x00" + environment
	lookupNumber := func(name string) string {
		_, suffix, _ := strings.Cut(environment, "\x00"+name+"=")
		value, _, _ := strings.Cut(suffix, "\x00")
		number, err := strconv.ParseUint(strings.TrimSpace(value), 10, 32)
		if err != nil {
			return ""
		}
		return strconv.FormatUint(number, 10)
	}
	p.Job = cmp.Or(p.Job, lookupNumber("SLURM_JOB_ID"))
	// The innermost launcher takes precedence: srun may start mpirun's daemons, and either may start torchrun.
	p.Rank = cmp.Or(lookupNumber("RANK"), lookupNumber("OMPI_COMM_WORLD_RANK"),
		lookupNumber("PMI_RANK"), lookupNumber("PMIX_RANK"), lookupNumber("PALS_RANKID"))
	if p.Rank == "" && lookupNumber("SLURM_STEP_ID") != "" { // a batch script has SLURM_PROCID too, but is not a rank
		p.Rank = lookupNumber("SLURM_PROCID")
	}
}
