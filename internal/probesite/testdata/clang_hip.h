/* Declarations shared by the clang_hip library and by programs that wrap its dispatch table. */
#pragma once

typedef int copy_function(long path, long src, long size, long kind, long stream);

struct dispatch_table {
	copy_function *copy, *copy_async;
};

#ifdef __cplusplus
struct thread_state {
	thread_state();
	int call_count, last_error;
};

extern thread_local thread_state tls;
#endif
