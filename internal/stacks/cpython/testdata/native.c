// The native side of scenarios.py.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unwind.h>

struct backtrace {
	char *end;
	unsigned long innermost_sp;
};

__attribute__((noipa)) void probed(long id)
{
}

static _Unwind_Reason_Code append_frame(struct _Unwind_Context *context, void *argument)
{
	struct backtrace *trace = argument;
	Dl_info info = {0};
	dladdr((char *)_Unwind_GetIP(context) - 1, &info);
	unsigned long sp = _Unwind_GetCFA(context); // libgcc returns the callee's CFA
	if (!trace->innermost_sp)
		trace->innermost_sp = sp - 8; // as it was on entry to probed
	trace->end += sprintf(trace->end, "%.80s %lu\n", info.dli_sname ?: "?", sp - trace->innermost_sp);
	return _URC_NO_REASON;
}

// Calls the probed function, and writes a line with the name and the SP of each native frame.
void record_stack(long id, char *buffer)
{
	struct backtrace trace = {buffer};
	probed(id);
	_Unwind_Backtrace(append_frame, &trace);
}

int call_back(int (*function)(void))
{
	return function() + 1;
}
