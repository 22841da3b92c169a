/*
 * bottleneck SLEEP_US COMPUTE_US COPY_STYLE COPY_BYTES WAIT_STYLE KERNEL_US prints "paused ready", and runs a
 * training loop until it is killed. Each step sleeps, computes, copies, and waits for two kernels; a phase
 * whose amount is 0 is skipped. Under mpirun a step ends in MPI_Barrier, and only rank 0 prints.
 *
 * COPY_STYLE is blocking, async, pageable or host. WAIT_STYLE is stream, poll, free, item, threads or leak.
 */
#include "../../workloads/support/kernels.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define NOINLINE static __attribute__((noipa))

enum { SCRATCH_BYTES = 3 << 20, POLL_INTERVAL_US = 500, TIMEOUT_SECONDS = 300 };

static long sleep_us, compute_us, copy_bytes, kernel_us;
static const char *copy_style, *wait_style;
static char *device, *pinned, *pageable;
static hipStream_t stream;
static hipEvent_t event;
static int (*mpi_barrier)(void *communicator);
static void *mpi_world;

NOINLINE void load_batch(void)
{
	MUST(usleep(sleep_us));
}

NOINLINE void preprocess(void)
{
	for (uint64_t deadline = get_boottime_ns() + compute_us * 1000; get_boottime_ns() < deadline;)
		for (volatile int i = 0; i < 50000; i++)
			;
}

NOINLINE void set_tensor(void)
{
	if (!strcmp(copy_style, "async")) {
		MUST(hipMemcpyAsync(device, pinned, copy_bytes, H2D, stream));
		MUST(hipStreamSynchronize(stream));
	} else if (!strcmp(copy_style, "host")) {
		MUST(hipMemcpy(pageable + copy_bytes, pageable, copy_bytes, H2H));
	} else {
		MUST(hipMemcpy(device, strcmp(copy_style, "pageable") ? pinned : pageable, copy_bytes, H2D));
	}
}

/* Launches attention_forward for three quarters of duration_us, and layer_norm for the remainder. */
NOINLINE void launch_model(long duration_us)
{
	launch_kernel(&(struct launch){"hipLaunchKernel", "attention_forward", "", NULL, stream,
				       duration_us * 750});
	launch_kernel(&(struct launch){"hipLaunchKernel", "layer_norm", "", NULL, stream, duration_us * 250});
}

NOINLINE void *run_model(void *unused)
{
	void *scratch = NULL;

	if (!strcmp(wait_style, "free") || !strcmp(wait_style, "leak"))
		MUST(hipMalloc(&scratch, SCRATCH_BYTES));
	launch_model(kernel_us);
	if (!strcmp(wait_style, "poll")) {
		MUST(hipEventRecord(event, stream));
		while (hipEventQuery(event) == hipErrorNotReady)
			usleep(POLL_INTERVAL_US);
	} else if (!strcmp(wait_style, "free")) {
		MUST(hipFree(scratch));
	} else if (!strcmp(wait_style, "item")) {
		MUST(hipMemcpyWithStream(pinned, device, 8, D2H, stream));
	} else {
		MUST(hipStreamSynchronize(stream));
	}
	return NULL;
}

NOINLINE void wait_for_ranks(void)
{
	MUST(mpi_barrier(mpi_world));
}

NOINLINE void run_step(void)
{
	pthread_t thread;

	if (sleep_us)
		load_batch();
	if (compute_us)
		preprocess();
	if (copy_bytes)
		set_tensor();
	if (kernel_us)
		run_model(NULL);
	if (!strcmp(wait_style, "threads")) {
		MUST(pthread_create(&thread, NULL, run_model, NULL));
		MUST(pthread_join(thread, NULL));
	}
	if (mpi_world)
		wait_for_ranks();
}

/* Loads Open MPI at run time, so that the tests need no MPI headers. */
static void initialize_mpi(void)
{
	void *library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);

	if (!library)
		exit_with_error("load Open MPI: %s", dlerror());
	int (*mpi_init)(int *, char ***) = dlsym(library, "MPI_Init");
	mpi_barrier = dlsym(library, "MPI_Barrier");
	mpi_world = dlsym(library, "ompi_mpi_comm_world");
	MUST(mpi_init(NULL, NULL));
}

int main(int argc, char **argv)
{
	if (argc != 7)
		exit_with_error("got %d arguments, expected 6: see bottleneck.c", argc - 1);
	sleep_us = atol(argv[1]), compute_us = atol(argv[2]), copy_style = argv[3];
	copy_bytes = atol(argv[4]), wait_style = argv[5], kernel_us = atol(argv[6]);
	MUST(prctl(PR_SET_PDEATHSIG, SIGKILL)); /* a rank is not in the process group of mpirun */
	alarm(TIMEOUT_SECONDS);
	if (getenv("OMPI_COMM_WORLD_SIZE"))
		initialize_mpi();

	size_t buffer_bytes = 2 * copy_bytes + 4096;
	MUST(hipMalloc((void **)&device, buffer_bytes));
	MUST(hipHostMalloc((void **)&pinned, buffer_bytes, 0));
	pageable = memset(malloc(buffer_bytes), 1, buffer_bytes);
	MUST(hipStreamCreate(&stream));
	MUST(hipEventCreateWithFlags(&event, hipEventDisableTiming));
	launch_model(0); /* the runtime loads kernels and creates queues at their first use */
	MUST(hipMemcpyWithStream(pinned, device, 8, D2H, stream));
	MUST(hipMemcpy(device, pageable, 8, H2D));
	if (mpi_world)
		wait_for_ranks();
	if (!mpi_world || !strcmp(getenv("OMPI_COMM_WORLD_RANK"), "0"))
		puts("paused ready");
	fflush(stdout);
	for (;;)
		run_step();
}
