/* The exports by which roctap detects CPython, with the nonexistent version 3.99. */
int PyCode_Type, PyEval_EvalCode, _PyRuntime;
const unsigned long Py_Version = 0x036300f0;
