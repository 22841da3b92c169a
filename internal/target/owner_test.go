package target

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
)

const (
	testContainerID   = "3f1c9a7e5b2d4c6f8a0e1d3b5c7f9e2a4b6d8f0c1e3a5b7d9f2c4e6a8b0d1f3c"
	testPodUID        = "0a1b2c3d-4e5f-6a7b-8c9d-0e1f2a3b4c5d"
	testSystemdPodUID = "0a1b2c3d_4e5f_6a7b_8c9d_0e1f2a3b4c5d"
	testSLUID         = "sEKNKTV3WPV500"
)

func TestSetOwnerFromCgroupsUsesOutermostIDs(t *testing.T) {
	podProcess := event.Process{Container: testContainerID, Pod: testPodUID}
	podSlice := "kubepods-burstable-pod" + testSystemdPodUID + ".slice"
	for _, test := range []struct {
		cgroups  string
		expected event.Process
	}{
		{"0::/\n", event.Process{}},
		{"0::/user.slice/user-1000.slice/job_7\n", event.Process{}},
		{"0::/machine.slice/libpod-conmon-" + testContainerID + ".scope\n", event.Process{}},
		{"0::/system.slice/docker-" + testContainerID + ".scope\n", event.Process{Container: testContainerID}},
		{"0::/machine.slice/libpod-" + testContainerID + ".scope/container\n", event.Process{Container: testContainerID}},
		{"4:memory:/docker/" + testContainerID + "/" + strings.Repeat("0", 64) + "\n0::/\n", event.Process{Container: testContainerID}},
		{"3:cpu:/kubepods/besteffort/pod" + testPodUID + "/" + testContainerID + "\n", podProcess},
		{"0::/kubepods.slice/kubepods-burstable.slice/" + podSlice + "/cri-containerd-" + testContainerID + ".scope\n", podProcess},
		{"0::/../../" + podSlice + "/crio-" + testContainerID + ".scope\n", podProcess}, // seen from another pod
		{"0::/system.slice/containerd.service/" + podSlice + ":cri-containerd:" + testContainerID + "\n", podProcess},
		{"0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_3/job_1\n", event.Process{Job: "4711"}},
		{"7:freezer:/slurm/uid_1000/job_4711/step_batch\n", event.Process{Job: "4711"}},
		{"0::/system.slice/slurmstepd.scope/" + testSLUID + "/step_0/user/task_3/job_1\n", event.Process{Job: testSLUID}},
		{"0::/hpc.slice/n1_slurmstepd.scope/" + testSLUID + "/step_batch/user/task_0\n", event.Process{Job: testSLUID}},
		{"0::/system.slice/slurmstepd.scope/job_4711/step_0/user/slurmstepd.scope/" + testSLUID + "\n", event.Process{Job: "4711"}},
		{"0::/system.slice/slurmstepd.scope/system\n", event.Process{}},
		{"0::/system.slice/slurmstepd.scope/sEKNKTV3WPV50U/step_0\n", event.Process{}}, // U is not in the alphabet
		{"0::/slurm.slice/" + testSLUID + "\n", event.Process{}},
		{"8:pids:/user.slice/user@1000.service/slurm/job_1\n7:freezer:/slurm/uid_1000/job_4711\n", event.Process{Job: "4711"}},
	} {
		var actual event.Process
		if setOwnerFromCgroups(&actual, test.cgroups); actual != test.expected {
			t.Errorf("setOwnerFromCgroups(%q) set %+v, expected %+v", test.cgroups, actual, test.expected)
		}
	}
}

func TestSetOwnerFromEnvironmentParsesJobAndRank(t *testing.T) {
	for variables, expected := range map[string]event.Process{
		"LOCAL_RANK=1 X=RANK=2":                            {},
		"RANK=../../etc SLURM_JOB_ID=\x1b[31m PMI_RANK=-1": {},
		"RANK=007":                       {Rank: "7"},
		"SLURM_JOB_ID=12 SLURM_PROCID=0": {Job: "12"},
		"SLURM_JOB_ID=12 SLURM_STEP_ID=0 SLURM_PROCID=3":        {Job: "12", Rank: "3"},
		"SLURM_STEP_ID=0 SLURM_PROCID=1 OMPI_COMM_WORLD_RANK=5": {Rank: "5"},
		"OMPI_COMM_WORLD_RANK=1 RANK=9":                         {Rank: "9"},
	} {
		var actual event.Process
		if setOwnerFromEnvironment(&actual, strings.ReplaceAll(variables+" ", " ", "\x00")); actual != expected {
			t.Errorf("setOwnerFromEnvironment(%q) set %+v, expected %+v", variables, actual, expected)
		}
	}
	actual := event.Process{Job: "4711"}
	if setOwnerFromEnvironment(&actual, "SLURM_JOB_ID=1\x00"); actual.Job != "4711" {
		t.Errorf("job = %q, expected 4711: SLURM_JOB_ID must not override the job from the cgroup", actual.Job)
	}
}

func TestReadProcRecordsDropsTruncatedRecord(t *testing.T) {
	cmd := exec.Command("cat")
	cmd.Env = []string{"PMI_RANK=4", "RANK=123"}
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { stdin.Close(); _ = cmd.Wait() }()
	_, _ = stdin.Write([]byte{0})
	if _, err := stdout.Read([]byte{0}); err != nil { // the echo proves that exec has completed
		t.Fatal(err)
	}

	if actual := readProcRecords(cmd.Process.Pid, "environ", "\x00", int64(len("PMI_RANK=4 RANK=1"))); actual != "PMI_RANK=4\x00" {
		t.Errorf("readProcRecords returned %q, expected only the record PMI_RANK=4", actual)
	}
	var p event.Process
	if ReadOwner(&p, cmd.Process.Pid); p.Rank != "123" {
		t.Errorf("ReadOwner set the rank %q, expected 123", p.Rank)
	}
}

func FuzzSetOwner(f *testing.F) {
	f.Add("0::/slurm/job_1/pod"+testPodUID+"/"+testContainerID+"\n", "RANK=1\x00SLURM_JOB_ID=2\x00")
	f.Add("0::/slurmstepd.scope/"+testSLUID+"\n", "SLURM_JOB_ID=2\x00")
	idPattern := regexp.MustCompile(`^[0-9a-fsA-Z-]{0,124}$`)
	f.Fuzz(func(t *testing.T, cgroups, environment string) {
		var p event.Process
		setOwnerFromCgroups(&p, cgroups)
		setOwnerFromEnvironment(&p, environment)
		if !idPattern.MatchString(p.Container + p.Pod + p.Job + p.Rank) {
			t.Errorf("the ids in %+v do not match %s", p, idPattern)
		}
	})
}
