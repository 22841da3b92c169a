/* demo is a small inference server with a deliberate bottleneck: it tokenizes each batch on the thread that
 * drives the GPU, which is idle meanwhile. It has ROCTx ranges if it is linked with a library for them. */
#include "../simgpu/timed_kernel.h"
#include "support/gpu.h"

#include <string.h>
#include <time.h>

#define NOINLINE static __attribute__((noipa))

enum {
	LAYER_COUNT = 4,
	LAYER_BYTES = 8 << 20,
	BATCH_COUNT = 8,
	BATCH_BYTES = 1 << 20,
	TOKENS_PER_BATCH = 8,
	CACHE_ENTRY_BYTES = 64 << 10,
	TOKENIZE_NS = 500000000,
};

/* The simulator takes a kernel's duration from its arguments. A GPU runs the loop, for roughly as long. */
static const char kernel_source[] =
	"#define DEFINE_KERNEL(name) kernel void name(long magic, long duration_ns, long release_flag) "
	"{ for (volatile long elapsed_ns = 0; elapsed_ns < duration_ns; elapsed_ns += 500); }\n"
	"DEFINE_KERNEL(attention) DEFINE_KERNEL(mlp_gemm) DEFINE_KERNEL(rms_norm)";

__attribute__((weak)) int roctxRangePushA(const char *text);
__attribute__((weak)) int roctxRangePop(void);

static struct endpoint weights, file, batch, activations, kv_cache, token;
static hipStream_t stream;
static hipModule_t module;

static void push_range(const char *text)
{
	if (roctxRangePushA)
		roctxRangePushA(text);
}

static void pop_range(void)
{
	if (roctxRangePop)
		roctxRangePop();
}

static uint64_t read_time_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static struct endpoint add_offset(struct endpoint endpoint, size_t offset)
{
	endpoint.address = (char *)endpoint.address + offset;
	return endpoint;
}

#define COPY(to, from, bytes, kind)                                                                          \
	do {                                                                                                 \
		struct call c = describe_copy(__func__, to, from, bytes, kind);                              \
		MUST(LOG_CALL(&c, hipMemcpy, c.dst.address, c.src.address, bytes, kind));                    \
	} while (0)

#define COPY_ASYNC(to, from, bytes, kind)                                                                    \
	do {                                                                                                 \
		struct call c = with_stream(describe_copy(__func__, to, from, bytes, kind), stream);         \
		MUST(LOG_CALL(&c, hipMemcpyAsync, c.dst.address, c.src.address, bytes, kind, stream));       \
	} while (0)

NOINLINE void load_layer(size_t layer)
{
	memset(file.address, layer, LAYER_BYTES);
	COPY(add_offset(weights, layer * LAYER_BYTES), file, LAYER_BYTES, H2D);
}

NOINLINE void load_weights(void)
{
	for (size_t layer = 0; layer < LAYER_COUNT; layer++)
		load_layer(layer);
}

NOINLINE void load_kernels(void)
{
	static char code[1 << 16];
	build_code_object(OPENCL, kernel_source, code, sizeof code);
	MUST(hipModuleLoadData(&module, code));
}

NOINLINE void run_kernel(const char *name, uint64_t duration_ns)
{
	uint64_t magic = TIMED_KERNEL_MAGIC, release_flag = 0;
	hipFunction_t function;
	MUST(hipModuleGetFunction(&function, module, name));
	MUST(hipModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, stream,
				   (void *[]){&magic, &duration_ns, &release_flag}, NULL));
}

/* Takes the same time on every CPU, so that the demo's report does not depend on the machine. */
NOINLINE void tokenize_prompts(uint32_t seed)
{
	uint32_t *ids = batch.address;
	for (uint64_t deadline = read_time_ns() + TOKENIZE_NS; read_time_ns() < deadline;)
		for (size_t i = 0; i < BATCH_BYTES / sizeof *ids; i++)
			ids[i] = (seed = seed * 1664525 + 1013904223) % 32000;
}

NOINLINE void upload_batch(void)
{
	COPY_ASYNC(activations, batch, BATCH_BYTES, H2D);
}

NOINLINE void append_to_kv_cache(size_t position)
{
	COPY_ASYNC(add_offset(kv_cache, position * CACHE_ENTRY_BYTES), activations, CACHE_ENTRY_BYTES, D2D);
}

NOINLINE void forward(size_t position)
{
	for (size_t layer = 0; layer < LAYER_COUNT; layer++) {
		run_kernel("rms_norm", 200000);
		run_kernel("attention", 900000);
		run_kernel("mlp_gemm", 1500000);
	}
	append_to_kv_cache(position);
}

NOINLINE void sample_token(void)
{
	COPY_ASYNC(token, activations, sizeof(int64_t), D2H);
	struct call wait = with_stream((struct call){.role = "wait"}, stream);
	MUST(LOG_CALL(&wait, hipStreamSynchronize, stream));
}

NOINLINE void decode(void)
{
	for (size_t position = 0; position < TOKENS_PER_BATCH; position++) {
		forward(position);
		sample_token();
	}
}

NOINLINE void serve(void)
{
	for (uint32_t batch_number = 1; batch_number <= BATCH_COUNT; batch_number++) {
		push_range("tokenize");
		tokenize_prompts(batch_number);
		pop_range();
		push_range("decode");
		upload_batch();
		decode();
		pop_range();
	}
}

int main(void)
{
	weights = allocate_buffer("device", 0, LAYER_COUNT * LAYER_BYTES);
	activations = allocate_buffer("device", 0, BATCH_BYTES);
	kv_cache = allocate_buffer("device", 0, TOKENS_PER_BATCH * CACHE_ENTRY_BYTES);
	file = allocate_buffer("pageable", 0, LAYER_BYTES);
	batch = allocate_buffer("pinned", 0, BATCH_BYTES);
	token = allocate_buffer("pinned", 0, sizeof(int64_t));
	MUST(hipStreamCreate(&stream));
	load_kernels();
	pause_if_requested("ready");
	load_weights();
	serve();
	pause_if_requested("done");
}
