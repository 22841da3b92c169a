package probe

// The structures that bpf/python_records.h shares with package cpython.
//
//nolint:revive // the aliased types are documented in C
type (
	PythonRuntime     = cPythonRuntime
	PythonLayout      = cPythonLayout
	PythonStackRecord = cPythonStackRecord
	PythonFrame       = cPythonFrame
	PythonEnd         = cPythonEnd
	PythonCodeRecord  = cPythonCodeRecord
	PythonText        = cPythonText
)

// The terminators of a [PythonStackRecord]: more frames follow, or the reason why the walk ended.
const (
	PythonMore       = cPythonEndPYTHON_MORE
	PythonRoot       = cPythonEndPYTHON_ROOT
	PythonTooDeep    = cPythonEndPYTHON_TOO_DEEP
	PythonUnreadable = cPythonEndPYTHON_UNREADABLE
)

// The variable-length fields of a code object, in the order in which BPF sends them.
const (
	PythonName  = cPythonTextPYTHON_NAME
	PythonFile  = cPythonTextPYTHON_FILE
	PythonLines = cPythonTextPYTHON_LINES
)
