/* paths [MODE N] copies from known call paths. A call's label is its call path: this file's functions,
 * outermost first, with "f*3" for "f;f;f".
 *
 *   (none)   call paths that are hard to unwind, each with a unique byte count
 *   tree N   2^N distinct stacks, of which the i-th copies i bytes
 *   spin N   N ms of CPU time: 70% in spin_long and 30% in spin_short
 *   busy N   N ms of CPU time inside hipMemcpy
 */
#include "support/gpu.h"

#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NOINLINE static __attribute__((noipa))
/* Prevents the compiler from optimizing p away. */
#define DO_NOT_OPTIMIZE(p) __asm__ volatile("" : : "r"(p) : "memory")

enum { BUFFER_BYTES = 1 << 22, MAX_TREE_DEPTH = 22 };

static struct endpoint host, other_host, device;

NOINLINE void upload(const char *path, size_t bytes)
{
	struct call call = describe_copy(path, device, host, bytes, H2D);
	MUST(LOG_CALL(&call, hipMemcpy, device.address, host.address, bytes, H2D));
}

NOINLINE void copy_on_host(const char *path, size_t bytes)
{
	struct call call = describe_copy(path, other_host, host, bytes, H2H);
	MUST(LOG_CALL(&call, hipMemcpy, other_host.address, host.address, bytes, H2H));
}

/* These two functions have identical frames, so their stacks differ only in a return address. */
NOINLINE void same_frame_a(void)
{
	upload("main;same_frame_a;upload", 1009);
}

NOINLINE void same_frame_b(void)
{
	upload("main;same_frame_b;upload", 1013);
}

static inline __attribute__((always_inline)) void inlined(void)
{
	upload("main;with_inlined;inlined;upload", 1019);
}

NOINLINE void with_inlined(void)
{
	inlined();
}

NOINLINE void recurse(int depth)
{
	if (depth > 1)
		recurse(depth - 1);
	else
		upload("main;recurse*300;upload", 1021);
}

NOINLINE void with_alloca(size_t bytes)
{
	DO_NOT_OPTIMIZE(alloca(bytes));
	upload("main;with_alloca;upload", 1031);
}

NOINLINE void with_large_frame(void)
{
	char buffer[200 << 10];
	DO_NOT_OPTIMIZE(buffer);
	upload("main;with_large_frame;upload", 1033);
}

NOINLINE void handle_signal(int signal_number)
{
	upload("main;raise_signal;handle_signal;upload", 1039);
}

NOINLINE void raise_signal(void)
{
	signal(SIGUSR1, handle_signal);
	raise(SIGUSR1);
}

NOINLINE void *run_worker(void *unused)
{
	upload("run_worker;upload", 1049);
	return NULL;
}

static char tree_path[8 * MAX_TREE_DEPTH + 32] = "main";
static size_t leaf_count;

NOINLINE void left(int depth, char *path_end);
NOINLINE void right(int depth, char *path_end);

#define BRANCH(depth, path_end)                                                                              \
	do {                                                                                                 \
		char *end = (path_end);                                                                      \
		if ((depth) > 0) {                                                                           \
			left((depth) - 1, end);                                                              \
			right((depth) - 1, end);                                                             \
		} else {                                                                                     \
			strcpy(end, ";copy_on_host");                                                        \
			copy_on_host(tree_path, ++leaf_count);                                               \
		}                                                                                            \
	} while (0)

NOINLINE void left(int depth, char *path_end)
{
	BRANCH(depth, stpcpy(path_end, ";left"));
}

NOINLINE void right(int depth, char *path_end)
{
	BRANCH(depth, stpcpy(path_end, ";right"));
}

#define SPIN(iterations)                                                                                     \
	for (uint64_t i = 0, x = 1; i < (iterations); i++) {                                                 \
		x = x * x + 1;                                                                               \
		DO_NOT_OPTIMIZE(x);                                                                          \
	}

NOINLINE void spin_long(void){SPIN(700000)}

NOINLINE void spin_short(void)
{
	SPIN(300000)
}

static uint64_t get_cpu_time_ms(void)
{
	struct timespec cpu_time;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu_time);
	return cpu_time.tv_sec * 1000 + cpu_time.tv_nsec / 1000000;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 2 ? argv[1] : "";
	int amount = argc > 2 ? atoi(argv[2]) : 0;
	host = allocate_buffer("pinned", 0, BUFFER_BYTES);
	other_host = allocate_buffer("pageable", 0, BUFFER_BYTES);
	device = allocate_buffer("device", 0, BUFFER_BYTES);
	pause_if_requested("ready");

	uint64_t deadline = get_cpu_time_ms() + amount;
	if (argc == 1) {
		for (int round = 0; round < 3; round++) { /* later rounds hit the tracer's stack cache */
			pthread_t thread;
			same_frame_a();
			same_frame_b();
			with_inlined();
			recurse(300);
			with_alloca(1000 << round);
			with_large_frame();
			raise_signal();
			MUST(pthread_create(&thread, NULL, run_worker, NULL) || pthread_join(thread, NULL));
		}
	} else if (!strcmp(mode, "tree") && amount <= MAX_TREE_DEPTH) {
		BRANCH(amount, strchr(tree_path, '\0'));
	} else if (!strcmp(mode, "spin")) {
		while (get_cpu_time_ms() < deadline) {
			spin_long();
			spin_short();
		}
	} else if (!strcmp(mode, "busy")) {
		while (get_cpu_time_ms() < deadline)
			copy_on_host("main;copy_on_host", BUFFER_BYTES);
	} else {
		exit_with_error("usage: paths [tree|spin|busy N]");
	}
	pause_if_requested("done");
}
