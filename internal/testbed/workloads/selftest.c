/* selftest CHECK... copies data on round trips through the real runtimes, and fails on a mismatch.
 * It tests the simulator, and logs no calls. */
#include "support/gpu.h"
#include "support/hip6.h"

#include <pthread.h>
#include <string.h>

enum { BUFFER_BYTES = 4 << 20 };

static const size_t sizes[] = {64, 4099, 64 << 10, BUFFER_BYTES / 2 - 8};
static int gpu_count;
static void *symbol;
static __thread char *in, *out, *pageable_in, *pageable_out, *a, *b, *peer;
static __thread hipStream_t stream;

/* Fills n bytes at p with new pseudorandom data, so that stale data fails the comparison. */
static void fill_random(char *p, size_t n)
{
	static __thread uint64_t x;
	for (size_t i = 0; i < n; i += sizeof x) {
		x = x * 6364136223846793005 + (uintptr_t)p + 1;
		memcpy(p + i, &x, sizeof x);
	}
}

/* Asserts that the calls in the variadic argument copy n bytes from "from" to "to". */
#define ROUND_TRIP(from, to, n, ...)                                                                         \
	do {                                                                                                 \
		fill_random(from, n);                                                                        \
		MUST(__VA_ARGS__);                                                                           \
		if (memcmp(from, to, n))                                                                     \
			exit_with_error("line %d: mismatch after a round trip of %zu bytes", __LINE__,       \
					(size_t)(n));                                                        \
	} while (0)

static int synchronize_all(void)
{
	return hipStreamSynchronize(stream) || hipDeviceSynchronize();
}

static void allocate_all(int device)
{
	MUST(hipSetDevice(device));
	MUST(hipStreamCreate(&stream));
	in = allocate_buffer("pinned", device, BUFFER_BYTES).address;
	out = allocate_buffer("pinned", device, BUFFER_BYTES).address;
	pageable_in = allocate_buffer("pageable", device, BUFFER_BYTES).address;
	pageable_out = allocate_buffer("pageable", device, BUFFER_BYTES).address;
	a = allocate_buffer("device", device, BUFFER_BYTES).address;
	b = allocate_buffer("device", device, BUFFER_BYTES).address;
	peer = allocate_buffer("device", (device + 1) % gpu_count, BUFFER_BYTES).address;
}

static void check_linear_copies(size_t n)
{
	ROUND_TRIP(pageable_in, pageable_out, n,
		   hipMemcpy(a, pageable_in, n, H2D) || hipMemcpy(pageable_out, a, n, D2H));
	ROUND_TRIP(in, out, n, hipMemcpyHtoD(a, in, n) || hipMemcpyWithStream(out, a, n, D2H, stream));
	ROUND_TRIP(in, pageable_out, n, hipMemcpy(pageable_out, in, n, H2H));
	ROUND_TRIP(pageable_in, pageable_out, n,
		   hipMemcpyAsync(a, pageable_in, n, H2D, stream) ||
			   hipMemcpyAsync(pageable_out, a, n, D2H, stream) || synchronize_all());
	for (int misalignment = 0; misalignment < 2; misalignment++)
		ROUND_TRIP(in, out, n,
			   hipMemcpyHtoDAsync(a, in, n, stream) ||
				   hipMemcpyDtoDAsync(b + misalignment, a, n, stream) ||
				   hipMemcpyDtoHAsync(out, b + misalignment, n, stream) || synchronize_all());
	ROUND_TRIP(in, out, n,
		   hipMemcpy(a, in, n, H2D) || hipMemcpyPeer(peer, gpu_count > 1, a, 0, n) ||
			   synchronize_all() || hipMemcpyPeerAsync(b, 0, peer, gpu_count > 1, n, stream) ||
			   synchronize_all() || hipMemcpy(out, b, n, D2H));

	size_t w = n / 8; /* eight rows, with a larger pitch on the device */
	ROUND_TRIP(in, out, 8 * w,
		   hipMemcpy2D(a, 2 * w, in, w, w, 8, H2D) || hipMemcpy2D(b, w, a, 2 * w, w, 8, D2D) ||
			   hipMemcpy(out, b, n, D2H));

	memset(in, 0x5a, n);
	MUST(hipMemset(a, 0x5a, n) || hipMemcpy(out, a, n, D2H) || memcmp(in, out, n));
	MUST(hipMemset2D(b, 2 * w, 0x5a, w, 8) || hipMemcpy2D(out, w, b, 2 * w, w, 8, D2H) ||
	     memcmp(in, out, 8 * w));
}

static void check_hip(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		check_linear_copies(sizes[i]);
}

static void check_memory_kind(const char *memory)
{
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		size_t n = sizes[i];
		struct endpoint e = allocate_buffer(memory, gpu_count - 1, n);
		ROUND_TRIP(in, out, n,
			   hipMemcpy(a, in, n, H2D) || hipMemcpy(e.address, a, n, hipMemcpyDefault) ||
				   synchronize_all() || hipMemcpy(b, e.address, n, hipMemcpyDefault) ||
				   synchronize_all() || hipMemcpy(out, b, n, D2H));
		free_buffer(e, n);
	}
}

static void check_memory(void)
{
	check_memory_kind("registered");
	check_memory_kind("managed");
	SINCE_6(check_memory_kind("virtual"));
	ROUND_TRIP(in, out, 999,
		   hipMemcpyToSymbol(symbol, in, 999, 8, H2D) ||
			   hipMemcpyFromSymbol(out, symbol, 999, 8, D2H));
}

static void check_shapes(void)
{
	enum { W = 256, H = 16, D = 4, PIXEL = 4 };
	hipPitchedPtr from = {in, W, W, H}, intermediate = {a, 2 * W, W, H}, to = {out, W, W, H};
	hipMemcpy3DParms upload = {.srcPtr = from, .dstPtr = intermediate, .extent = {W, H, D}, .kind = H2D};
	hipMemcpy3DParms download = {.srcPtr = intermediate, .dstPtr = to, .extent = {W, H, D}, .kind = D2H};
	ROUND_TRIP(in, out, W * H * D,
		   hipMemcpy3D(&upload) || hipMemcpy3DAsync(&download, stream) || synchronize_all());

	void *line = allocate_array(W, 0, 0).address, *plane = allocate_array(W, 2 * H, 0).address;
	void *volume = allocate_array(W, H, D).address;
	upload = (hipMemcpy3DParms){
		.srcPtr = from, .dstArray = volume, .extent = {W / PIXEL, H, D}, .kind = H2D};
	download = (hipMemcpy3DParms){
		.srcArray = volume, .dstPtr = to, .extent = {W / PIXEL, H, D}, .kind = D2H};
	ROUND_TRIP(in, out, W * H * D, hipMemcpy3D(&upload) || hipMemcpy3D(&download));
	ROUND_TRIP(in, out, W, hipMemcpyHtoA(line, 0, in, W) || hipMemcpyAtoH(out, line, 0, W));
	ROUND_TRIP(in, out, W * H,
		   hipMemcpy2DToArray(plane, 8, 1, in, W, W, H, H2D) ||
			   hipMemcpy2DFromArray(b, W, plane, 8, 1, W, H, D2D) ||
			   hipMemcpy(out, b, W * H, D2H));
#if ROCM_MAJOR >= 6
	void *plane2 = allocate_array(2 * W, 2 * H, 0).address;
	ROUND_TRIP(in, out, W * H,
		   hipMemcpy2DToArray(plane, 8, 1, in, W, W, H, H2D) ||
			   hipMemcpy2DArrayToArray(plane2, 16, 2, plane, 8, 1, W, H, D2D) ||
			   hipMemcpy2DFromArray(out, W, plane2, 16, 2, W, H, D2H));
#endif
}

static void check_graph(void)
{
	hipGraph_t graph;
	hipGraphExec_t executable;
	MUST(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
	MUST(hipMemcpyAsync(a, in, 4096, H2D, stream) || hipMemcpyAsync(out, a, 4096, D2H, stream));
	MUST(hipStreamEndCapture(stream, &graph) || hipGraphInstantiate(&executable, graph, NULL, NULL, 0));
	ROUND_TRIP(in, out, 4096, hipGraphLaunch(executable, stream) || synchronize_all());
}

/* Submits enough packets to wrap the ring buffers of the compute queues. */
static void *run_stress_thread(void *device)
{
	allocate_all((intptr_t)device % gpu_count);
	for (int i = 0; i < 2000; i++)
		ROUND_TRIP(in, out, 4096,
			   hipMemcpyAsync(a, in, 4096, H2D, stream) ||
				   hipMemcpyAsync(b, a, 4096, D2D, stream) ||
				   hipMemcpyAsync(out, b, 4096, D2H, stream) || hipStreamSynchronize(stream));
	return NULL;
}

static void check_threads(void)
{
	pthread_t threads[2];
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		MUST(pthread_create(&threads[i], NULL, run_stress_thread, (void *)i));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		MUST(pthread_join(threads[i], NULL));
}

static hsa_signal_t completion_signal;

static int copy_with_hsa(void *dst, hsa_agent_t to, void *src, hsa_agent_t from, size_t n)
{
	MUST(hsa_amd_memory_async_copy(dst, to, src, from, n, 0, NULL, completion_signal));
	wait_for_signal(completion_signal);
	return 0;
}

static void check_hsa(void)
{
	struct agents agents = find_agents();
	hsa_agent_t cpu = agents.cpu, gpu = agents.gpus[0], peer_gpu = agents.gpus[gpu_count > 1];
	MUST(hsa_signal_create(1, 0, NULL, &completion_signal));
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		size_t n = sizes[i];
		ROUND_TRIP(pageable_in, pageable_out, n,
			   hsa_memory_copy(a, pageable_in, n) || hsa_memory_copy(pageable_out, a, n));
		ROUND_TRIP(in, out, n, copy_with_hsa(out, cpu, in, cpu, n));
		ROUND_TRIP(in, out, n,
			   copy_with_hsa(a, gpu, in, cpu, n) || copy_with_hsa(peer, peer_gpu, a, gpu, n) ||
				   copy_with_hsa(out, cpu, peer, peer_gpu, n));
		for (int misalignment = 0; misalignment < 2; misalignment++)
			ROUND_TRIP(in, out, n,
				   copy_with_hsa(a, gpu, in, cpu, n) ||
					   copy_with_hsa(b + misalignment, gpu, a, gpu, n) ||
					   copy_with_hsa(out, cpu, b + misalignment, gpu, n));
	}
	memset(in, 0x5b, 4096);
	MUST(hsa_amd_memory_fill(a, 0x5b5b5b5b, 1024) || copy_with_hsa(out, cpu, a, gpu, 4096) ||
	     memcmp(in, out, 4096));

	hsa_amd_profiling_async_copy_time_t time;
	MUST(hsa_amd_profiling_async_copy_enable(true));
	uint64_t start_ns = get_boottime_ns();
	MUST(copy_with_hsa(a, gpu, in, cpu, BUFFER_BYTES) ||
	     hsa_amd_profiling_get_async_copy_time(completion_signal, &time));
	if (time.end <= time.start || time.end - time.start > get_boottime_ns() - start_ns)
		exit_with_error("invalid copy timestamps: start %lu, end %lu", time.start, time.end);
}

static void check_images(void)
{
	enum { W = 64, H = 8, ROW = 4 * W };
	hsa_agent_t gpu = find_agents().gpus[0];
	hsa_ext_image_t first = create_image(gpu, W, H), second = create_image(gpu, W, H);
	const hsa_ext_image_region_t rect = {.range = {W, H, 1}};
	ROUND_TRIP(in, out, ROW * H,
		   hsa_ext_image_import(gpu, in, ROW, 0, first, &rect) ||
			   hsa_ext_image_copy(gpu, first, &rect.offset, second, &rect.offset, &rect.range) ||
			   hsa_ext_image_export(gpu, second, out, ROW, 0, &rect));
}

static void run_check(const char *name)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} checks[] = {
		{"hip", check_hip},	    {"hsa", check_hsa},	      {"memory", check_memory},
		{"shapes", check_shapes},   {"images", check_images}, {"graph", check_graph},
		{"threads", check_threads},
	};
	for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
		if (!strcmp(name, checks[i].name))
			return checks[i].run();
	exit_with_error("unknown check \"%s\"", name);
}

int main(int argc, char **argv)
{
	symbol = register_symbol();
	MUST(hipGetDeviceCount(&gpu_count));
	allocate_all(0);
	for (int i = 1; i < argc; i++)
		run_check(argv[i]);
}
