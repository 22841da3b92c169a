/* forkpool ORDER WORKER_COUNT TASK forks a pool of workers, like a data loader. ORDER is "before" or "after":
 * whether the forks precede or follow the initialization of ROCm. After the pause point "ready" it forks the
 * workers and prints the nanoseconds that this took. After the pause point "forked" they run TASK and exit:
 *
 *   idle    nothing
 *   thread  creates a thread, and pauses in it at "working"
 *   spin    consumes 50 ms of CPU time in spin_in_worker
 *   copy    allocates device memory, pauses at "working", and makes 10 copies; needs the ORDER "before"
 *   malloc  calls hipMalloc as its first HIP function; needs the ORDER "before"
 *   first   as copy in the first worker, and as idle in the others
 */
#include "support/gpu.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char host_buffer[4096];

static void *pause_in_thread(void *unused)
{
	pause_if_requested("working");
	return NULL;
}

static __attribute__((noipa)) void spin_in_worker(void)
{
	while (clock() < CLOCKS_PER_SEC / 20)
		for (volatile int i = 0; i < 100000; i++)
			;
}

static void copy_to_device(void)
{
	struct endpoint device = allocate_buffer("device", 0, sizeof host_buffer);

	pause_if_requested("working");
	for (int i = 0; i < 10; i++) {
		struct call upload = {"copy", "", 1000 + i, device, {host_buffer, "pageable"}, "HtoD"};
		MUST(LOG_CALL(&upload, hipMemcpy, device.address, host_buffer, upload.bytes, H2D));
	}
}

static void run_task(const char *task, int worker_index)
{
	pthread_t thread;
	void *address;

	if (!strcmp(task, "thread"))
		MUST(pthread_create(&thread, NULL, pause_in_thread, NULL) || pthread_join(thread, NULL));
	else if (!strcmp(task, "spin"))
		spin_in_worker();
	else if (!strcmp(task, "malloc"))
		MUST(hipMalloc(&address, sizeof host_buffer));
	else if (!strcmp(task, "copy") || (!strcmp(task, "first") && worker_index == 0))
		copy_to_device();
}

int main(int argc, char **argv)
{
	int start_pipe[2];

	if (argc != 4)
		exit_with_error(
			"usage: forkpool before|after WORKER_COUNT idle|thread|spin|copy|malloc|first");
	if (!strcmp(argv[1], "after"))
		allocate_buffer("device", 0, sizeof host_buffer);
	MUST(pipe(start_pipe));
	pause_if_requested("ready");

	uint64_t start = get_boottime_ns();
	for (int i = 0, worker_count = atoi(argv[2]); i < worker_count; i++) {
		pid_t child = fork();
		MUST(child < 0);
		if (child == 0) {
			MUST(close(start_pipe[1]) || read(start_pipe[0], host_buffer, 1));
			run_task(argv[3], i);
			_exit(0);
		}
	}
	dprintf(STDOUT_FILENO, "%lu\n", get_boottime_ns() - start);

	pause_if_requested("forked");
	MUST(close(start_pipe[1]));
	for (int status; wait(&status) > 0;)
		MUST(status);
	pause_if_requested("done");
}
