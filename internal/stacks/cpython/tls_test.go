package cpython

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf/link"

	"github.com/roctap/roctap/internal/testbed"
)

// Each test case makes the compiler and the linker emit another instruction sequence, or glibc another kind of TLS block.
func TestTLSVariableIsReadInEveryModel(t *testing.T) {
	const inProgram, linked, loaded = "program", "linked", "dlopen"
	h := newHarness(t, largeRingSize)
	hostObject := testbed.Compile(t, "tls_host.o", "gcc", "testdata/tls_host.c", "-c")
	hostProgram := compileTemporary(t, "gcc", hostObject)
	for _, test := range []struct{ name, linkage, compiler, flags string }{
		{"local-exec", inProgram, "gcc", "-fcf-protection"},
		{"relaxed local-dynamic", inProgram, "gcc", "-fPIC"},
		{"relaxed general-dynamic", inProgram, "gcc", "-fPIC -DSTORAGE="},
		{"relaxed descriptor", inProgram, "gcc", "-fPIC -mtls-dialect=gnu2 -DSTORAGE="},
		{"local-dynamic", linked, "gcc", ""},
		{"local-dynamic", loaded, "gcc", "-fno-plt -fno-omit-frame-pointer -fzero-call-used-regs=used-gpr"},
		{"local-dynamic by clang", loaded, "clang-19", ""},
		{"general-dynamic", linked, "gcc", "-DSTORAGE= -fno-plt"},
		{"general-dynamic", loaded, "gcc", "-DSTORAGE="},
		{"initial-exec", loaded, "gcc", "-ftls-model=initial-exec"},
		{"static descriptor", linked, "gcc", "-mtls-dialect=gnu2"},
		{"dynamic descriptor", loaded, "gcc", "-mtls-dialect=gnu2 -DPADDING=100000"},
	} {
		t.Run(test.name+"/"+test.linkage, func(t *testing.T) {
			flags := slices.Concat([]string{"-w", "-O2", "-DSTORAGE=static", "-DPADDING=24", "testdata/tls_variable.c"}, strings.Fields(test.flags))
			var path string
			var command *exec.Cmd
			if test.linkage == inProgram {
				path = compileTemporary(t, test.compiler, append(flags, "-rdynamic", hostObject)...)
				command = exec.CommandContext(t.Context(), path, h.libraryPath)
			} else {
				path = compileTemporary(t, test.compiler, append(flags, "-shared", "-fPIC")...)
				command = exec.CommandContext(t.Context(), hostProgram, h.libraryPath, path)
			}
			if test.linkage == linked {
				command.Env = []string{"LD_PRELOAD=" + path}
			}
			location, ok := findTLSVariable(openELF(t, path), threadStateGetter)
			if !ok {
				t.Fatalf("findTLSVariable rejected:\n%s", testbed.RunCommand(t, "objdump", "--disassemble="+threadStateGetter, path))
			}

			target := h.startTarget(t, command)
			pid := command.Process.Pid
			runtime := (&Interpreter{threadState: location}).DescribeRuntime(listLoadBiases(t, pid)[path])
			testbed.RequireNoError(t, h.Variables["runtime"].Set(runtime))
			h.attachUprobe(t, "handle_tls_check", h.libraryPath, "probed", link.UprobeOptions{PID: pid})
			hits := target.runScenario(t).hits
			if len(hits) != 6 {
				t.Errorf("got %d calls, expected 6", len(hits))
			}
			for _, hit := range hits {
				if hit.Hash != hit.ID {
					t.Errorf("read %#x at %+v, expected %#x", hit.Hash, location, hit.ID)
				}
			}
		})
	}
}

func TestTLSGetterOfUnknownFormIsRejected(t *testing.T) {
	for name, body := range map[string]string{
		"global variable":   "return global;",
		"address":           "return &local;",
		"double load":       "return *(void **)local;",
		"offset from value": "return (char *)local + 8;",
		"branch":            "return global ? local : 0;",
		"other function":    "return *lookup();",
	} {
		sourcePath := t.TempDir() + "/getter.c"
		sourceCode := "void *global, **lookup(void); __thread void *local; void *getter(void) {" + body + "}"
		testbed.RequireNoError(t, os.WriteFile(sourcePath, []byte(sourceCode), 0o600))
		if location, ok := findTLSVariable(openELF(t, compileTemporary(t, "gcc", "-O2", "-shared", "-fPIC", sourcePath)), "getter"); ok {
			t.Errorf("%s: findTLSVariable returned %+v, expected no location", name, location)
		}
	}
}
