/* The call log and the pause points of a workload. This header does not depend on ROCm. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The source or the destination of a call. */
struct endpoint {
	void *address;
	const char *memory; /* device, virtual, array, symbol, pinned, registered, pageable or managed */
	const char *pci;    /* the PCI address of the GPU that owns the memory, or NULL */
};

/* One record of the call log. The fields are those of ExpectedCall in ../../expected.go. */
struct call {
	const char *role, *label;
	size_t bytes;
	struct endpoint dst, src;
	const char *kind;
	bool has_stream;
	void *stream;
	bool captured, bytes_hidden, abandoned;

	const char *function;
	uint64_t start;
};

/* Calls function, logs the struct call that record points to, and evaluates to the status. It is a macro so
 * that it adds no stack frame. */
#define LOG_CALL(record, function, ...)                                                                      \
	({                                                                                                   \
		struct call *call_ = begin_call(record, #function);                                          \
		end_call(call_, function(__VA_ARGS__));                                                      \
	})

/* Exits with status 1 if call, a HIP, HSA or POSIX call, returns non-zero. */
#define MUST(call)                                                                                           \
	do {                                                                                                 \
		int status_ = (call);                                                                        \
		if (status_)                                                                                 \
			exit_with_error("%s:%d: %s returned %d", __FILE__, __LINE__, #call, status_);        \
	} while (0)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof *(array))

struct call *begin_call(struct call *call, const char *function);
/* Appends call as a JSON line to the file $WORKLOAD_CALL_LOG, if that is set. Returns status. */
int end_call(struct call *call, int status);

/* Prints "paused POINT" and blocks until a newline or EOF on stdin. */
void pause_at(const char *point);
/* Calls pause_at if $WORKLOAD_PAUSE contains point. Every workload reaches "start" before main, "ready"
 * after initialization and allocation, and "done" before it exits. */
void pause_if_requested(const char *point);

uint64_t get_boottime_ns(void);
__attribute__((noreturn, format(printf, 1, 2))) void exit_with_error(const char *format, ...);

#ifdef __cplusplus
}
#endif
