// generator DEPTH STACKS THREADS: times ROCm calls on command, until EOF on stdin.
//
// A command is a line "FUNCTION BURSTS CALLS BYTES WORK". Every thread makes BURSTS bursts of CALLS calls,
// each after WORK arithmetic iterations. The response is the total nanoseconds of all bursts except each
// thread's first, which warms the caches. An untimed hipStreamSynchronize follows a burst that enqueues work.
// Calls are made from DEPTH frames deep, and from each of STACKS stacks in turn.
// $GENERATOR_ROCTX is the path of a ROCTx library, and $GENERATOR_MODULE that of the module to launch from.
#include "../../simgpu/timed_kernel.h"
#include "../../workloads/support/roctx.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// These prototypes are identical in every release.
int hipMalloc(void **memory, size_t bytes);
int hipFree(void *memory);
int hipHostMalloc(void **memory, size_t bytes, unsigned flags);
int hipStreamCreate(void **stream);
int hipStreamSynchronize(void *stream);
int hipEventCreate(void **event);
int hipEventRecord(void *event, void *stream);
int hipEventQuery(void *event);
int hipMemcpy(void *dst, const void *src, size_t bytes, int kind);
int hipMemcpyAsync(void *dst, const void *src, size_t bytes, int kind, void *stream);
struct dim3 {
	unsigned x, y, z;
};
int hipExtLaunchKernel(const void *kernel, struct dim3 blocks, struct dim3 threads, void **arguments,
		       size_t shared, void *stream, void *start, void *stop, int flags);
int hipModuleLoad(void **module, const char *path);
int hipModuleGetFunction(void **function, void *module, const char *name);
int hipModuleLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
			  unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **arguments,
			  void **extra);
int hsa_memory_copy(void *dst, const void *src, size_t bytes);

#ifdef WITH_RCCL
#include "../../workloads/support/network.h"

int ncclCommInitAll(void **communicators, int count, const int *devices);
int ncclAllReduce(const void *input, void *output, size_t count, int type, int operation, void *communicator,
		  void *stream);
static void *communicator;
#endif

enum { HOST_TO_HOST, HOST_TO_DEVICE };
enum { MAX_BYTES = 4096 };

#define MUST(call)                                                                                           \
	do {                                                                                                 \
		int status = (call);                                                                         \
		if (status) {                                                                                \
			fprintf(stderr, "%s returned %d\n", #call, status);                                  \
			exit(1);                                                                             \
		}                                                                                            \
	} while (0)

enum function {
	ASYNC_COPY,
	HSA_COPY,
	HOST_COPY,
	WAIT,
	RECORD,
	LAUNCH,
	ALL_REDUCE,
	QUERY,
	EMPTY_ALLOCATION,
	NULL_FREE,
	ALLOCATION_PAIR,
	MARK,
	THREAD_RANGE_PAIR,
	PROCESS_RANGE_PAIR,
	MODULE_LAUNCH,
	FUNCTION_COUNT
};
// A pair of functions is called in turn.
static const char *const function_names[FUNCTION_COUNT] = {"hipMemcpyAsync",
							   "hsa_memory_copy",
							   "hipMemcpy",
							   "hipStreamSynchronize",
							   "hipEventRecord",
							   "hipExtLaunchKernel",
							   "ncclAllReduce",
							   "hipEventQuery",
							   "hipMalloc",
							   "hipFree",
							   "hipMalloc,hipFree",
							   "roctxMarkA",
							   "roctxRangePushA,roctxRangePop",
							   "roctxRangeStartA,roctxRangeStop",
							   "hipModuleLaunchKernel"};

static struct roctx roctx;
static void *kernel;

static struct {
	enum function function;
	int burst_count, call_count, bytes, work_iterations;
	_Atomic uint64_t elapsed_ns;
} command;

static int depth, stack_count, threads;
static int branch_frames; // the number of innermost frames, whose call sites distinguish the stacks
static pthread_barrier_t barrier;

struct worker {
	int index, next_stack;
	void *stream, *event, *device, *pinned, *allocation;
	uint64_t range_id;
	bool is_second_call; // of a pair
	char source[MAX_BYTES], destination[MAX_BYTES];
};

// Multiple threads use their CPU clocks, since wall time would include the time that they are preempted.
static uint64_t read_clock_ns(void)
{
	struct timespec now;
	clock_gettime(threads > 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// Calls callback from frame_count frames deep. Each bit of path selects one of two call sites, and the stores
// prevent the compiler from merging them.
static __attribute__((noipa)) void descend(int frame_count, int path, void (*callback)(struct worker *),
					   struct worker *worker)
{
	volatile char locals[160]; // a typical frame size
	if (frame_count == 1) {
		callback(worker);
	} else if (path & 1) {
		descend(frame_count - 1, path >> 1, callback, worker);
		locals[0] = 0;
	} else {
		descend(frame_count - 1, path >> 1, callback, worker);
		locals[1] = 0;
	}
	(void)locals;
}

static void run_arithmetic(void)
{
	uint64_t x = 3;
	for (int i = 0; i < command.work_iterations; i++)
		asm volatile("imul %0, %0" : "+r"(x));
}

static void make_call(struct worker *worker)
{
	switch (command.function) {
	case ASYNC_COPY:
		MUST(hipMemcpyAsync(worker->device, worker->pinned, command.bytes, HOST_TO_DEVICE,
				    worker->stream));
		break;
	case HSA_COPY:
		MUST(hsa_memory_copy(worker->destination, worker->source, command.bytes));
		break;
	case HOST_COPY:
		MUST(hipMemcpy(worker->destination, worker->source, command.bytes, HOST_TO_HOST));
		break;
	case WAIT:
		MUST(hipStreamSynchronize(worker->stream));
		break;
	case RECORD: // these two fail immediately, so only the probes are timed
		MUST(!hipEventRecord(NULL, worker->stream));
		break;
	case LAUNCH:
		MUST(!hipExtLaunchKernel(NULL, (struct dim3){1, 1, 1}, (struct dim3){1, 1, 1}, NULL, 0,
					 worker->stream, NULL, NULL, 0));
		break;
	case EMPTY_ALLOCATION:
		MUST(hipMalloc(&worker->allocation, 0));
		break;
	case NULL_FREE:
		MUST(hipFree(NULL));
		break;
	case ALLOCATION_PAIR:
		MUST(worker->is_second_call ? hipFree(worker->allocation)
					    : hipMalloc(&worker->allocation, MAX_BYTES));
		break;
	case MARK:
		roctx.add_mark("attention");
		break;
	case THREAD_RANGE_PAIR:
		MUST(worker->is_second_call ? roctx.pop_range() : roctx.push_range("attention"));
		break;
	case PROCESS_RANGE_PAIR:
		if (worker->is_second_call)
			roctx.stop_range(worker->range_id);
		else
			worker->range_id = roctx.start_range("attention");
		break;
	case MODULE_LAUNCH:
		MUST(hipModuleLaunchKernel(
			kernel, 1, 1, 1, 64, 1, 1, 0, worker->stream,
			(void *[]){&(uint64_t){TIMED_KERNEL_MAGIC}, &(uint64_t){0}, &(void *){NULL}}, NULL));
		break;
#ifdef WITH_RCCL
	case ALL_REDUCE:
		MUST(ncclAllReduce(worker->device, worker->device, 0, 0, 0, communicator, worker->stream));
		break;
#endif
	default:
		MUST(hipEventQuery(worker->event));
	}
}

static uint64_t run_burst(struct worker *worker)
{
	uint64_t start = read_clock_ns();
	for (int i = 0; i < command.call_count; i++) {
		run_arithmetic();
		worker->is_second_call = i % 2;
		if (branch_frames)
			descend(branch_frames, worker->next_stack++ % stack_count, make_call, worker);
		else
			make_call(worker);
	}
	uint64_t elapsed_ns = read_clock_ns() - start;
	if (command.function == ASYNC_COPY || command.function == MODULE_LAUNCH)
		MUST(hipStreamSynchronize(worker->stream));
	return elapsed_ns;
}

static void read_command(void)
{
	char name[64];
	if (scanf("%63s %d %d %d %d", name, &command.burst_count, &command.call_count, &command.bytes,
		  &command.work_iterations) != 5)
		_Exit(0); // the runtimes' destructors would race with the other threads
	MUST(command.bytes > MAX_BYTES);
	for (command.function = 0; strcmp(name, function_names[command.function]);)
		MUST(++command.function == FUNCTION_COUNT);
	command.elapsed_ns = 0;
}

static void serve_commands(struct worker *worker)
{
	for (;;) {
		if (worker->index == 0)
			read_command();
		pthread_barrier_wait(&barrier);
		for (int i = 0; i < command.burst_count; i++) {
			uint64_t elapsed_ns = run_burst(worker);
			command.elapsed_ns += i ? elapsed_ns : 0;
		}
		pthread_barrier_wait(&barrier);
		if (worker->index == 0) {
			printf("%lu\n", command.elapsed_ns);
			fflush(stdout);
		}
	}
}

static void *run_worker(void *index)
{
	struct worker *worker = calloc(1, sizeof *worker);
	worker->index = (intptr_t)index;
	MUST(hipMalloc(&worker->device, MAX_BYTES));
	MUST(hipHostMalloc(&worker->pinned, MAX_BYTES, 0));
	MUST(hipStreamCreate(&worker->stream));
	MUST(hipEventCreate(&worker->event));
	MUST(hipEventRecord(worker->event, worker->stream));
	MUST(hipStreamSynchronize(worker->stream));
	descend(depth - branch_frames, 0, serve_commands, worker);
	return NULL;
}

static void load_optional_files(void)
{
	const char *roctx_path = getenv("GENERATOR_ROCTX"), *module_path = getenv("GENERATOR_MODULE");
	void *module;
	if (roctx_path)
		roctx = load_roctx(roctx_path);
	if (module_path) {
		MUST(hipModuleLoad(&module, module_path));
		MUST(hipModuleGetFunction(&kernel, module, "module_a_matmul"));
	}
}

int main(int argc, char **argv)
{
	MUST(argc != 4);
#ifdef WITH_RCCL
	enter_network_namespace();
	setenv("NCCL_DEBUG_FILE", "/dev/stderr", 1); // stdout carries the responses
	MUST(ncclCommInitAll(&communicator, 1, NULL));
#endif
	load_optional_files();
	depth = atoi(argv[1]), stack_count = atoi(argv[2]), threads = atoi(argv[3]);
	while (stack_count > 1 && 1 << branch_frames < 2 * stack_count) // the innermost frame does not branch
		branch_frames++;
	MUST(branch_frames >= depth);
	MUST(pthread_barrier_init(&barrier, NULL, threads));
	pthread_t thread;
	for (intptr_t i = 1; i < threads; i++)
		MUST(pthread_create(&thread, NULL, run_worker, (void *)i));
	run_worker(0);
}
