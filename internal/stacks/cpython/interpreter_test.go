package cpython

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/testbed"
)

// readHeaderLayout returns the layout that the headers of b define, when compiled with flags.
func readHeaderLayout(t *testing.T, b pythonBuild, flags ...string) (layout probe.PythonLayout) {
	t.Helper()
	output := testbed.RunCommand(t, compileTemporary(t, "gcc", append(flags, "-I"+b.requirePath(t, "include"), "testdata/layout.c")...))
	testbed.RequireNoError(t, json.Unmarshal([]byte(output), &layout))
	return layout
}

func TestLayoutsMatchHeaders(t *testing.T) {
	for _, b := range listBuilds() {
		if b.isEmbedded {
			continue
		}
		t.Run(b.name, func(t *testing.T) {
			expected := readHeaderLayout(t, b)
			interpreter, err := DetectInterpreter(openELF(t, b.prepareExecutable(t)))
			testbed.RequireNoError(t, err)
			if got := interpreter.DescribeRuntime(0).Layout; got != expected {
				t.Errorf("got      %+v\nexpected %+v", got, expected)
			}
		})
	}
}

func TestDetectIgnoresOtherFiles(t *testing.T) {
	for _, path := range []string{"/bin/sh", newDebianBuild().withLibrary().prepareExecutable(t)} {
		if interpreter, err := DetectInterpreter(openELF(t, path)); interpreter != nil || err != nil {
			t.Errorf("%s: got %v, %v, expected no interpreter and no error", path, interpreter, err)
		}
	}
}

func TestDetectReportsUnsupportedBuilds(t *testing.T) {
	const commonExports = "int PyCode_Type, PyEval_EvalCode, _PyRuntime;"
	for exports, expected := range map[string]string{
		"":                                                "CPython before 3.10 is not",
		"long Py_Version = 0x031002f0;":                   "CPython 3.16.2 is not",
		"long Py_Version = 0x040b00f0;":                   "CPython 4.11.0 is not",
		"long Py_Version = 0x030c01f0;":                   "unknown layout",
		"long Py_Version = 0x030f02f0;":                   "unknown layout",
		"int Py_NewRef, _Py_NegativeRefcount;":            "debug build of CPython 3.10",
		"long Py_Version = 0x030d01f0, _Py_DecRefShared;": "free-threaded build of CPython 3.13.1",
	} {
		sourcePath := t.TempDir() + "/python.c"
		testbed.RequireNoError(t, os.WriteFile(sourcePath, []byte(commonExports+exports), 0o600))
		_, err := DetectInterpreter(openELF(t, compileTemporary(t, "gcc", "-shared", sourcePath)))
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected %q", exports, err, expected)
		}
	}
}

func TestDetectRejectsChangedOffsets(t *testing.T) {
	image, err := os.ReadFile(newCondaBuild("3.14").prepareExecutable(t))
	testbed.RequireNoError(t, err)
	file, err := elffile.New(bytes.NewReader(image))
	testbed.RequireNoError(t, err)
	interpreter, err := DetectInterpreter(file)
	testbed.RequireNoError(t, err)

	shiftedLayout := interpreter.layout
	shiftedLayout.Key += 16
	if usesKeyOffset(file, interpreter.runtimeAddress, shiftedLayout) {
		t.Error("usesKeyOffset accepted an incorrect offset")
	}
	offset, _ := file.AddressToOffset(interpreter.runtimeAddress)
	image[offset+8*26] += 8 // 3.14's offset of current_frame
	if _, err := DetectInterpreter(file); err == nil {
		t.Error("debug offsets that contradict the table were accepted")
	}
}
