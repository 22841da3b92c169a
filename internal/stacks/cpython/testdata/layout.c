// Prints, as JSON, the layout that an interpreter's own headers define.
#define Py_BUILD_CORE
#include <Python.h>
#include <stddef.h>
#include <frameobject.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define FIELD(name, type, member) printf("\"" name "\": %zu,\n", offsetof(type, member))

int main(void)
{
	puts("{");
	FIELD("ThreadId", PyThreadState, thread_id);
	FIELD("CodeFile", PyCodeObject, co_filename);
	FIELD("CodeLines", PyCodeObject, co_linetable);
	FIELD("CodeFirstLine", PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION == 10
	FIELD("ThreadFrame", PyThreadState, frame);
	FIELD("ThreadLoop", PyThreadState, cframe);
	FIELD("LoopPrevious", CFrame, previous);
	FIELD("FramePrevious", PyFrameObject, f_back);
	FIELD("FrameCode", PyFrameObject, f_code);
	FIELD("FrameInstruction", PyFrameObject, f_lasti);
	FIELD("CodeName", PyCodeObject, co_name);
#else
	FIELD("FramePrevious", _PyInterpreterFrame, previous);
	FIELD("FrameOwner", _PyInterpreterFrame, owner);
	FIELD("CodeName", PyCodeObject, co_qualname);
	FIELD("CodeFirstTraceable", PyCodeObject, _co_firsttraceable);
	FIELD("CodeInstructions", PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
	FIELD("ThreadLoop", PyThreadState, cframe);
	FIELD("LoopFrame", _PyCFrame, current_frame);
	FIELD("FrameCode", _PyInterpreterFrame, f_code);
	FIELD("FrameInstruction", _PyInterpreterFrame, prev_instr);
#endif
#if PY_MINOR_VERSION == 11
	FIELD("LoopPrevious", _PyCFrame, previous);
	FIELD("FrameEntry", _PyInterpreterFrame, is_entry);
#endif
#if PY_MINOR_VERSION >= 12
	FIELD("CodeSerial", PyCodeObject, co_version);
#endif
#if PY_MINOR_VERSION >= 15
	FIELD("ThreadBaseFrame", PyThreadState, base_frame);
#elif PY_MINOR_VERSION >= 12
	FIELD("Key", _PyRuntimeState, autoTSSkey);
#else
	FIELD("Key", _PyRuntimeState, gilstate.autoTSSkey);
#endif
#ifdef Py_GIL_DISABLED
	FIELD("FrameBytecodeIndex", _PyInterpreterFrame, tlbc_index);
	FIELD("CodeBytecodeCopies", PyCodeObject, co_tlbc);
#endif
#if PY_MINOR_VERSION >= 13
	FIELD("ThreadFrame", PyThreadState, current_frame);
	FIELD("FrameCode", _PyInterpreterFrame, f_executable);
	FIELD("FrameInstruction", _PyInterpreterFrame, instr_ptr);
#endif
	PyASCIIObject ascii_object = {.state.kind = 1};
	unsigned state;
	memcpy(&state, &ascii_object.state, sizeof(state));
	printf("\"UnicodeKindBit\": %d,\n", __builtin_ctz(state));
	printf("\"HeaderGrowth\": %zu,\n", sizeof(PyObject) - 16);
	printf("\"AsciiData\": %zu,\n", sizeof(PyASCIIObject));
	printf("\"UnicodeData\": %zu,\n", sizeof(PyCompactUnicodeObject));
	printf("\"Minor\": %d}\n", PY_MINOR_VERSION);
}
