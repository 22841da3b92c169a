/*
 * wall MODE [SLEEPER_COUNT] repeats the step that MODE names until the end of its standard input, beside
 * SLEEPER_COUNT threads that sleep. It prints "paused ready" before the first step. A host callback
 * simulates the GPU's work, so its duration is the same on hardware.
 */
#include "gpu.h"

#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NOINLINE static __attribute__((noipa))

enum { WORK_MICROSECONDS = 300000, HANG_MICROSECONDS = 1000000000 };

static hipStream_t stream;
static hipEvent_t event;
static pthread_barrier_t turn_barrier;

static void sleep_in_callback(hipStream_t unused_stream, hipError_t status, void *microseconds)
{
	usleep((uintptr_t)microseconds);
}

NOINLINE void enqueue_work(uintptr_t microseconds)
{
	MUST(hipStreamAddCallback(stream, sleep_in_callback, (void *)microseconds, 0));
	MUST(hipEventRecord(event, stream));
}

NOINLINE void poll_event(void)
{
	enqueue_work(WORK_MICROSECONDS);
	while (hipEventQuery(event) == hipErrorNotReady)
		usleep(500);
}

NOINLINE void spin_on_event(void)
{
	enqueue_work(WORK_MICROSECONDS);
	while (hipEventQuery(event) == hipErrorNotReady)
		;
}

NOINLINE void free_scratch(void)
{
	void *scratch;

	MUST(hipMalloc(&scratch, 4096));
	enqueue_work(WORK_MICROSECONDS);
	MUST(hipFree(scratch));
}

NOINLINE void load_batch(void)
{
	MUST(usleep(WORK_MICROSECONDS));
	MUST(hipStreamSynchronize(stream));
}

NOINLINE void wait_for_batch(void)
{
	MUST(usleep(HANG_MICROSECONDS));
}

NOINLINE void wait_forever(void)
{
	enqueue_work(HANG_MICROSECONDS);
	MUST(hipStreamSynchronize(stream));
}

/* Defines the function name, which sleeps, and its caller. All such pairs have the same frame layout. */
#define DEFINE_SLEEP(name)                                                                                   \
	NOINLINE void name(const struct timespec *duration)                                                  \
	{                                                                                                    \
		long status = SYS_nanosleep;                                                                 \
		asm volatile("syscall" : "+a"(status) : "D"(duration), "S"(0) : "rcx", "r11", "memory");     \
	}                                                                                                    \
	NOINLINE void call_##name(void)                                                                      \
	{                                                                                                    \
		name(&(struct timespec){0, 1000});                                                           \
	}

DEFINE_SLEEP(sleep_first)
DEFINE_SLEEP(sleep_second)

/* Registers that are read in one sleep and memory that is read in the other unwind to a wrong caller. */
NOINLINE void sleep_briefly(void)
{
	MUST(prctl(PR_SET_TIMERSLACK, 10000));
	call_sleep_first();
	call_sleep_second();
}

/* Sleeps in a frame with a page whose fault is never resolved, so that a read of the stack blocks. */
NOINLINE void block_stack_reads(void)
{
	enum { PAGE_BYTES = 4096 };
	char page[PAGE_BYTES] __attribute__((aligned(PAGE_BYTES)));
	struct uffdio_register registration = {{(uintptr_t)page, PAGE_BYTES}, UFFDIO_REGISTER_MODE_MISSING};
	int descriptor = syscall(SYS_userfaultfd, 0);

	MUST(ioctl(descriptor, UFFDIO_API, &(struct uffdio_api){UFFD_API}));
	MUST(madvise(page, PAGE_BYTES, MADV_DONTNEED));
	MUST(ioctl(descriptor, UFFDIO_REGISTER, &registration));
	puts("paused blocked");
	fflush(stdout);
	wait_for_batch();
}

NOINLINE void run_pass(void)
{
	enqueue_work(WORK_MICROSECONDS);
	MUST(hipStreamSynchronize(stream));
}

static void *run_backward(void *unused)
{
	for (;;) {
		pthread_barrier_wait(&turn_barrier);
		run_pass();
		pthread_barrier_wait(&turn_barrier);
	}
}

static void create_thread(void *(*function)(void *))
{
	pthread_attr_t attributes;
	pthread_t thread;

	MUST(pthread_attr_init(&attributes));
	MUST(pthread_attr_setstacksize(&attributes, 256 << 10));
	MUST(pthread_create(&thread, &attributes, function, NULL));
}

NOINLINE void alternate_threads(void)
{
	static bool has_backward_thread;

	if (!has_backward_thread)
		create_thread(run_backward);
	has_backward_thread = true;
	run_pass();
	pthread_barrier_wait(&turn_barrier);
	pthread_barrier_wait(&turn_barrier);
}

static void *sleep_forever(void *unused)
{
	for (;;)
		pause();
}

static void *exit_at_end_of_input(void *unused)
{
	char byte;

	while (read(STDIN_FILENO, &byte, 1) > 0)
		;
	_exit(0);
}

NOINLINE void run_steps(void (*step)(void))
{
	for (;;)
		step();
}

int main(int argc, char **argv)
{
	const struct {
		const char *name;
		void (*step)(void);
	} modes[] = {
		{"poll", poll_event},	    {"spin", spin_on_event},  {"free", free_scratch},
		{"loader", load_batch},	    {"hang", wait_forever},   {"alternate", alternate_threads},
		{"starve", wait_for_batch}, {"brief", sleep_briefly}, {"block", block_stack_reads},
	};

	MUST(pthread_barrier_init(&turn_barrier, NULL, 2));
	MUST(hipStreamCreate(&stream));
	MUST(hipEventCreate(&event));
	enqueue_work(0);
	MUST(hipStreamSynchronize(stream));
	for (int i = 0; argc > 2 && i < atoi(argv[2]); i++)
		create_thread(sleep_forever);
	create_thread(exit_at_end_of_input);
	MUST(prctl(PR_SET_NAME, argv[1]));
	puts("paused ready");
	fflush(stdout);
	for (size_t i = 0; i < ARRAY_SIZE(modes); i++)
		if (!strcmp(argv[1], modes[i].name))
			run_steps(modes[i].step);
	exit_with_error("unknown mode %s", argv[1]);
}
