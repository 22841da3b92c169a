package target

import (
	"strings"
	"testing"
)

func TestDescribeProgramKeepsOnlyProgramAndScript(t *testing.T) {
	for commandLine, expected := range map[string]string{ // "|" separates arguments
		"":                           "",
		"wandb|login|SECRET":         "wandb",
		"/usr/bin/curl|-u|a:SECRET":  "/usr/bin/curl",
		"env|KEY=SECRET|python|a.py": "env",
		"python-config|SECRET":       "python-config",
		"ssh|SECRET":                 "ssh",

		"python":                                    "python",
		"python3|/usr/bin/wandb|login|SECRET":       "python3 /usr/bin/wandb",
		"/opt/python3.13t|my job.py|SECRET":         "/opt/python3.13t my job.py",
		"python|-u|-X|SECRET|-W|SECRET|a.py|-m|b":   "python a.py",
		"python|-uBXSECRET|-Wignore|-OO|a.py":       "python a.py",
		"python|-Xc|a.py|SECRET":                    "python a.py",
		"python|-uX|dev|--|a.py|SECRET":             "python a.py",
		"python|--check-hash-based-pycs|never|a.py": "python a.py",
		"python|-m|vllm.serve|SECRET":               "python -m vllm.serve",
		"python|-Ium|pip|SECRET":                    "python -m pip",
		"python|-umpip|SECRET":                      "python -m pip",
		"python|-m":                                 "python -m",
		"python|-X":                                 "python",
		"python|-c|SECRET|a.py":                     "python",
		"python|-uc|SECRET":                         "python",
		"python|-cimport SECRET|SECRET":             "python",
		"python|-|SECRET":                           "python",
		"python|--unknown|SECRET|a.py":              "python",
		"python|||SECRET":                           "python",

		"bash|-euo|pipefail|+x|--norc|job.sh|SECRET":   "bash job.sh",
		"sh|-c|SECRET|SECRET":                          "sh",
		"-bash|-lc|SECRET":                             "-bash",
		"bash|-o|errexit|-ce|--|SECRET":                "bash",
		"bash|-co|errexit|SECRET":                      "bash",
		"bash|+c|SECRET":                               "bash",
		"sh|-s|--|SECRET":                              "sh",
		"zsh|-opipefail|job.sh|SECRET":                 "zsh",
		"perl|-w|-I|lib|-MKey=SECRET|a.pl|SECRET":      "perl a.pl",
		"perl|-lne|SECRET|SECRET":                      "perl",
		"perl|-E|SECRET":                               "perl",
		"ruby|-r|json|-W0|a.rb|SECRET":                 "ruby a.rb",
		"ruby|-we|SECRET":                              "ruby",
		"node|-r|x|--max-old-space-size=9|a.js|SECRET": "node a.js",
		"node|-p|SECRET":                               "node",
		"node|--eval=SECRET|SECRET":                    "node",
		"node|https://a:SECRET@example.invalid":        "node",

		"/lib/ld-linux-x86-64.so.2|--library-path|/lib|/bin/python3|-u|a.py|SECRET": "/lib/ld-linux-x86-64.so.2 /bin/python3 a.py",
		"ld.so|--argv0|SECRET|./train|SECRET":                                       "ld.so ./train",
		"busybox|sh|-c|SECRET":                                                      "busybox sh",

		"VLLM::Worker_TP0_EP0":             "VLLM::Worker_TP0_EP0",
		"ray::Actor.step(SECRET)":          "ray::Actor.step",
		"worker|hon3|a.py|SECRET":          "worker",
		"python train.py SECRET":           "python",
		"gunicorn: worker [SECRET]":        "gunicorn",
		"token=SECRET":                     "token",
		"redis://a:SECRET@example.invalid": "redis",
		"/usr/bin/train SECRET/train":      "/opt/my env/my program",
		"/opt/my env/python|a.py|SECRET":   "/opt/my env/my program a.py",
		"my program|SECRET":                "/opt/my env/my program",
	} {
		if actual := describeProgram(strings.Split(commandLine, "|"), "/opt/my env/my program"); actual != expected {
			t.Errorf("describeProgram(%q) = %q, expected %q", commandLine, actual, expected)
		}
	}
}

func TestRedactTaskNameRemovesArguments(t *testing.T) {
	for name, expected := range map[string]string{
		"VLLM::Worker_TP": "VLLM::Worker_TP", "(sd-pam)": "(sd-pam)", "ZMQbg/IO/0": "ZMQbg/IO/0",
		"job SECRET": "job", "job: SECRET": "job", "key=SECRET": "key", "job[SECRET]": "job", "s3://a:SECRET": "s3",
	} {
		if actual := (&Options{}).redactTaskName(name); actual != expected {
			t.Errorf("redactTaskName(%q) = %q, expected %q", name, actual, expected)
		}
		if actual := (&Options{StoreArguments: true}).redactTaskName(name); actual != name {
			t.Errorf("with StoreArguments, redactTaskName(%q) = %q, expected the same name", name, actual)
		}
	}
}
