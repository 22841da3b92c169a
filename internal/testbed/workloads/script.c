/* script [FILE] runs the program in FILE, or on stdin. Script in ../script.go writes such programs.
 *
 * Each line is a command and its arguments; see the commands table below. Buffers, streams, events,
 * modules and graphs are identified by slot index. Stream 0 is the null stream, and stream 1 the per-thread
 * stream. */
#include "support/gpu.h"
#include "support/hip6.h"
#include "support/kernels.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SLOT_COUNT = 1 << 16, MAX_WORDS = 4, MAX_NUMBERS = 6, MAX_THREADS = 256, FIRST_CREATED_STREAM = 2 };

struct step {
	void (*run)(const struct step *);
	char *word[MAX_WORDS];
	size_t number[MAX_NUMBERS];
	size_t body_length; /* the number of following steps that are in this step's block */
};

static struct buffer {
	struct endpoint endpoint;
	size_t bytes;
} buffers[SLOT_COUNT];
static struct graph {
	hipGraphExec_t executable;
	size_t bytes;
} graphs[SLOT_COUNT];
static hipStream_t streams[SLOT_COUNT] = {NULL, hipStreamPerThread};
static int stream_devices[SLOT_COUNT];
static hipEvent_t events[SLOT_COUNT];
static hipModule_t modules[SLOT_COUNT];

static __thread struct graph *captured_graph;
static __thread pthread_t threads[MAX_THREADS];
static __thread int thread_count;

#define SLOT(table, index)                                                                                   \
	(table[(index) < SLOT_COUNT ? (index)                                                                \
				    : (exit_with_error("slot index %zu is out of range", index), 0)])

static void run_body(const struct step *block)
{
	for (const struct step *step = block + 1; step <= block + block->body_length;
	     step += 1 + step->body_length)
		step->run(step);
}

static void set_device(const struct step *step)
{
	MUST(hipSetDevice(step->number[0]));
}

/* With several GPUs, HIP frees a pinned or managed buffer once per GPU. If another thread reuses the address
 * in between, HIP frees that thread's buffer too, or aborts. See "A race in HIP" in ../README.md. */
static pthread_mutex_t allocation_mutex = PTHREAD_MUTEX_INITIALIZER;

static void run_alloc(const struct step *step)
{
	MUST(pthread_mutex_lock(&allocation_mutex));
	SLOT(buffers, step->number[0]) = (struct buffer){
		allocate_buffer(step->word[0], step->number[1], step->number[2]), step->number[2]};
	MUST(pthread_mutex_unlock(&allocation_mutex));
}

static void run_free(const struct step *step)
{
	struct buffer allocation = SLOT(buffers, step->number[0]);
	MUST(pthread_mutex_lock(&allocation_mutex));
	free_buffer(allocation.endpoint, allocation.bytes);
	MUST(pthread_mutex_unlock(&allocation_mutex));
}

static void create_stream(const struct step *step)
{
	int current_device;
	MUST(hipGetDevice(&current_device));
	MUST(hipSetDevice(SLOT(stream_devices, step->number[0]) = step->number[1]));
	MUST(hipStreamCreateWithFlags(&SLOT(streams, step->number[0]), hipStreamNonBlocking));
	MUST(hipSetDevice(current_device));
}

static void destroy_stream(const struct step *step)
{
	MUST(hipStreamDestroy(SLOT(streams, step->number[0])));
}

static struct endpoint get_endpoint(size_t buffer, size_t offset)
{
	struct endpoint endpoint = SLOT(buffers, buffer).endpoint;
	endpoint.address = (char *)endpoint.address + offset;
	return endpoint;
}

static hipMemcpyKind parse_kind(const char *name)
{
	for (hipMemcpyKind kind = H2H; kind <= hipMemcpyDefault; kind++)
		if (!strcmp(name, get_kind_name(kind)))
			return kind;
	exit_with_error("unknown copy kind \"%s\"", name);
}

static int get_device_index(struct endpoint endpoint)
{
	int device = 0;
	if (endpoint.pci)
		MUST(hipDeviceGetByPCIBusId(&device, endpoint.pci));
	return device;
}

/* A failed call is logged with its status, and the script continues. */
static void run_copy(const struct step *step)
{
	hipMemcpyKind kind = parse_kind(step->word[1]);
	size_t n = step->number[4];
	hipStream_t stream = SLOT(streams, step->number[5]);
	struct call c = describe_copy(step->word[2], get_endpoint(step->number[0], step->number[1]),
				      get_endpoint(step->number[2], step->number[3]), n, kind);
	void *dst = c.dst.address, *src = c.src.address;
	if ((c.captured = captured_graph))
		captured_graph->bytes += n;

#define CALL_IF_NAMED(declared_kind, function, ...)                                                          \
	if (!strcmp(step->word[0], #function)) {                                                             \
		c.kind = get_kind_name(declared_kind);                                                       \
		LOG_CALL(&c, function, __VA_ARGS__);                                                         \
		return;                                                                                      \
	}
	CALL_IF_NAMED(kind, hipMemcpy, dst, src, n, kind)
	CALL_IF_NAMED(kind, hipMemcpy_spt, dst, src, n, kind)
	CALL_IF_NAMED(kind, hipMemcpy2D, dst, n, src, n, n, 1, kind)
	CALL_IF_NAMED(H2D, hipMemcpyHtoD, dst, src, n)
	CALL_IF_NAMED(D2H, hipMemcpyDtoH, dst, src, n)
	CALL_IF_NAMED(D2D, hipMemcpyDtoD, dst, src, n)
	CALL_IF_NAMED(D2D, hipMemcpyPeer, dst, get_device_index(c.dst), src, get_device_index(c.src), n)
	c = with_stream(c, stream);
	CALL_IF_NAMED(kind, hipMemcpyAsync, dst, src, n, kind, stream)
	CALL_IF_NAMED(kind, hipMemcpyAsync_spt, dst, src, n, kind, stream)
	CALL_IF_NAMED(kind, hipMemcpyWithStream, dst, src, n, kind, stream)
	CALL_IF_NAMED(kind, hipMemcpy2DAsync, dst, n, src, n, n, 1, kind, stream)
	CALL_IF_NAMED(H2D, hipMemcpyHtoDAsync, dst, src, n, stream)
	CALL_IF_NAMED(D2H, hipMemcpyDtoHAsync, dst, src, n, stream)
	CALL_IF_NAMED(D2D, hipMemcpyDtoDAsync, dst, src, n, stream)
	CALL_IF_NAMED(D2D, hipMemcpyPeerAsync, dst, get_device_index(c.dst), src, get_device_index(c.src), n,
		      stream)
	exit_with_error("unknown copy function \"%s\"", step->word[0]);
}

static void run_fill(const struct step *step)
{
	struct call c = {"fill", .bytes = step->number[1], .dst = get_endpoint(step->number[0], 0),
			 .captured = captured_graph};
	c = with_stream(c, SLOT(streams, step->number[2]));
	LOG_CALL(&c, hipMemsetAsync, c.dst.address, 0, c.bytes, c.stream);
}

/* An event belongs to the device that is current at its creation, which must be the stream's device. */
static void record_event(const struct step *step)
{
	hipEvent_t *event = &SLOT(events, step->number[0]);
	size_t stream = step->number[1];
	if (!*event) {
		int current_device;
		MUST(hipGetDevice(&current_device));
		MUST(hipSetDevice(stream < FIRST_CREATED_STREAM ? current_device
								: SLOT(stream_devices, stream)));
		MUST(hipEventCreate(event));
		MUST(hipSetDevice(current_device));
	}
	MUST(hipEventRecord(*event, SLOT(streams, stream)));
}

static void make_stream_wait_event(const struct step *step)
{
	MUST(hipStreamWaitEvent(SLOT(streams, step->number[0]), SLOT(events, step->number[1]), 0));
}

static void wait_stream(const struct step *step)
{
	wait_for_stream(SLOT(streams, step->number[0]));
}

static void wait_event(const struct step *step)
{
	struct call wait = {.role = "wait"};
	MUST(LOG_CALL(&wait, hipEventSynchronize, SLOT(events, step->number[0])));
}

static void wait_device(const struct step *step)
{
	wait_for_device();
}

static void capture_graph(const struct step *step)
{
	hipGraph_t graph;
	hipStream_t stream = SLOT(streams, step->number[1]);
	captured_graph = &SLOT(graphs, step->number[0]);
	captured_graph->bytes = 0;
	MUST(hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed));
	run_body(step);
	MUST(hipStreamEndCapture(stream, &graph));
	MUST(hipGraphInstantiate(&captured_graph->executable, graph, NULL, NULL, 0));
	captured_graph = NULL;
}

static void launch_graph(const struct step *step)
{
	struct graph graph = SLOT(graphs, step->number[0]);
	struct call c = with_stream((struct call){"graph launch", .bytes = graph.bytes},
				    SLOT(streams, step->number[1]));
	MUST(LOG_CALL(&c, hipGraphLaunch, graph.executable, c.stream));
}

static void run_load_module(const struct step *step)
{
	SLOT(modules, step->number[0]) = load_module(step->word[0], step->word[1]);
}

static void unload_module(const struct step *step)
{
	MUST(hipModuleUnload(SLOT(modules, step->number[0])));
}

static void run_kernel(const struct step *step)
{
	launch_kernel(&(struct launch){
		.function = step->word[0],
		.symbol = step->word[1],
		.caller = step->word[2],
		.module = SLOT(modules, step->number[0]),
		.stream = SLOT(streams, step->number[1]),
		.duration_ns = step->number[2],
		.waits_for_release = step->number[3],
		.is_captured = captured_graph,
	});
}

static void run_release(const struct step *step)
{
	release_kernels();
}

static void set_profiling(const struct step *step)
{
	MUST(hsa_amd_profiling_async_copy_enable(step->number[0]));
}

static void run_sleep(const struct step *step)
{
	struct timespec remaining = {step->number[0] / 1000000000, step->number[0] % 1000000000};
	while (nanosleep(&remaining, &remaining))
		;
}

static void run_spin(const struct step *step)
{
	uint64_t deadline_ns = get_boottime_ns() + step->number[0];
	while (get_boottime_ns() < deadline_ns)
		continue;
}

static void repeat_block(const struct step *step)
{
	for (size_t i = 0; i < step->number[0]; i++)
		run_body(step);
}

static void join_threads(const struct step *step)
{
	while (thread_count)
		MUST(pthread_join(threads[--thread_count], NULL));
}

static void *run_thread(void *block)
{
	run_body(block);
	join_threads(NULL);
	return NULL;
}

static void start_thread(const struct step *step)
{
	MUST(thread_count == MAX_THREADS);
	MUST(pthread_create(&threads[thread_count++], NULL, run_thread, (void *)step));
}

static void mark_ready(const struct step *step)
{
	pause_if_requested("ready");
}

static void run_pause(const struct step *step)
{
	pause_at(step->word[0]);
}

/* Word arguments precede numeric arguments. A line with "}" closes a block. */
static const struct command {
	const char *name;
	void (*run)(const struct step *);
	int word_count, number_count;
	bool has_body;
} commands[] = {
	{"device", set_device, 0, 1},	   /* DEVICE */
	{"alloc", run_alloc, 1, 3},	   /* MEMORY BUFFER DEVICE BYTES */
	{"free", run_free, 0, 1},	   /* BUFFER */
	{"stream", create_stream, 0, 2},   /* STREAM DEVICE */
	{"destroy", destroy_stream, 0, 1}, /* STREAM */
	{"copy", run_copy, 2, 6},	   /* FUNCTION KIND DST OFFSET SRC OFFSET BYTES STREAM [LABEL] */
	{"fill", run_fill, 0, 3},	   /* BUFFER BYTES STREAM */
	{"record", record_event, 0, 2},	   /* EVENT STREAM */
	{"stream-wait-event", make_stream_wait_event, 0, 2}, /* STREAM EVENT */
	{"wait-stream", wait_stream, 0, 1},		     /* STREAM */
	{"wait-event", wait_event, 0, 1},		     /* EVENT */
	{"wait-device", wait_device},
	{"capture", capture_graph, 0, 2, .has_body = true}, /* GRAPH STREAM */
	{"launch", launch_graph, 0, 2},			    /* GRAPH STREAM */
	{"load", run_load_module, 2, 1},		    /* IMAGE SOURCE MODULE */
	{"unload", unload_module, 0, 1},		    /* MODULE */
	{"kernel", run_kernel, 3, 4}, /* FUNCTION SYMBOL CALLER MODULE STREAM NANOSECONDS WAITS */
	{"release", run_release},
	{"profile", set_profiling, 0, 1},		  /* 0|1 */
	{"sleep", run_sleep, 0, 1},			  /* NANOSECONDS */
	{"spin", run_spin, 0, 1},			  /* NANOSECONDS */
	{"repeat", repeat_block, 0, 1, .has_body = true}, /* TIMES */
	{"thread", start_thread, .has_body = true},
	{"join", join_threads},
	{"ready", mark_ready},
	{"pause", run_pause, 1}, /* POINT */
};

static struct step *steps;
static size_t step_count;

static char *read_token(void)
{
	return strtok(NULL, " \t\n");
}

static const struct command *find_command(const char *name)
{
	for (const struct command *c = commands; c < commands + ARRAY_SIZE(commands); c++)
		if (!strcmp(name, c->name))
			return c;
	exit_with_error("unknown command \"%s\"", name);
}

static struct step parse_arguments(const struct command *c)
{
	struct step step = {c->run};
	for (int i = 0; i < c->word_count; i++)
		if (!(step.word[i] = read_token()))
			exit_with_error("parse command %s: expected %d words", c->name, c->word_count);
	for (int i = 0; i < c->number_count; i++)
		if (sscanf(read_token() ?: "", "%zu", &step.number[i]) != 1)
			exit_with_error("parse command %s: expected %d numbers", c->name, c->number_count);
	step.word[c->word_count] = read_token();
	return step;
}

/* Appends head and then the steps of its block to steps. Steps point into their lines, never freed. */
static void parse_block(FILE *input, struct step head, bool has_body)
{
	size_t head_index = step_count++;
	MUST(!(steps = reallocarray(steps, step_count, sizeof *steps)));
	char *line = NULL;
	for (size_t capacity = 0; has_body && getline(&line, &capacity, input) > 0; line = NULL) {
		const char *name = strtok(line, " \t\n");
		if (name && !strcmp(name, "}"))
			break;
		if (name) {
			const struct command *c = find_command(name);
			parse_block(input, parse_arguments(c), c->has_body);
		}
	}
	head.body_length = step_count - head_index - 1;
	steps[head_index] = head;
}

int main(int argc, char **argv)
{
	FILE *input = argc > 1 ? fopen(argv[1], "r") : stdin;
	if (!input)
		exit_with_error("%s: %m", argv[1]);
	parse_block(input, (struct step){0}, true);
	run_body(steps);
	join_threads(NULL);
	pause_if_requested("done");
}
