#include "call_log.h"

#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int log_fd = -1;

void exit_with_error(const char *format, ...)
{
	va_list ap;
	va_start(ap, format);
	vwarnx(format, ap);
	_exit(1);
}

uint64_t get_boottime_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

struct call *begin_call(struct call *call, const char *function)
{
	call->function = function;
	call->start = get_boottime_ns();
	return call;
}

static const char *format_bool(bool value)
{
	return value ? "true" : "false";
}

#define ENDPOINT_FORMAT "{\"address\":%lu,\"memory\":\"%s\",\"pci\":\"%s\"}"
#define ENDPOINT_VALUES(e) (uintptr_t)(e).address, (e).memory ?: "", (e).pci ?: ""

/* Each line is one unbuffered write, so that threads and processes can share the file, and a killed process
 * loses no line. */
int end_call(struct call *call, int status)
{
	uint64_t end = get_boottime_ns();
	if (log_fd < 0)
		return status;
	char line[1024];
	int length = snprintf(
		line, sizeof line,
		"{\"function\":\"%s\",\"role\":\"%s\",\"label\":\"%s\",\"pid\":%d,\"tid\":%d,\"bytes\":%zu,"
		"\"src\":" ENDPOINT_FORMAT ",\"dst\":" ENDPOINT_FORMAT
		",\"kind\":\"%s\",\"has_stream\":%s,\"stream\":%lu,"
		"\"status\":%d,\"captured\":%s,\"bytes_hidden\":%s,\"abandoned\":%s,"
		"\"start_ns\":%lu,\"end_ns\":%lu}\n",
		call->function, call->role, call->label ?: "", getpid(), gettid(), call->bytes,
		ENDPOINT_VALUES(call->src), ENDPOINT_VALUES(call->dst), call->kind ?: "",
		format_bool(call->has_stream), (uintptr_t)call->stream, status, format_bool(call->captured),
		format_bool(call->bytes_hidden), format_bool(call->abandoned), call->start, end);
	if (length >= (int)sizeof line || write(log_fd, line, length) != length)
		exit_with_error("write the call log: cannot append a call of %s", call->function);
	return status;
}

void pause_at(const char *point)
{
	printf("paused %s\n", point);
	fflush(stdout);
	for (int c = 0; c != '\n' && c != EOF;)
		c = getchar();
}

void pause_if_requested(const char *point)
{
	if (strstr(getenv("WORKLOAD_PAUSE") ?: "", point))
		pause_at(point);

	void (*on_resume)(const char *) = dlsym(RTLD_DEFAULT, "on_resume"); /* see profiler.cc */

	if (on_resume)
		on_resume(point);
}

__attribute__((constructor)) static void initialize_workload(void)
{
	const char *path = getenv("WORKLOAD_CALL_LOG");
	if (path && *path && (log_fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644)) < 0)
		exit_with_error("%s: %m", path);
	setvbuf(stdin, NULL, _IONBF, 0); /* do not read ahead into a child's input */
	pause_if_requested("start");
}
