/*
 * hsa_batch_calls HIP HSA MODE calls the stubs at the paths HIP and HSA, with the real runtime's memory,
 * agents and signals. MODE is direct, nested or flood. Each operation completes TRANSFER_US after its
 * elements are logged, and the program then pauses at "completed".
 */
#include "batch.h"
#include "hsa_batch.h"

#include "gpu.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

enum { BUFFER_SIZE = 4 << 20, TRANSFER_US = 20000, FLOOD_BATCHES = 12, FLOOD_ELEMENTS = 16384 };

static struct endpoint pinned, device, other, peer;
static const struct endpoint indirect;
static struct agents agents;
static hsa_signal_t signals[8];
static void *const stream = (void *)0x5000;

static __typeof__(hsa_amd_memory_async_batch_copy) *copy_operations;
static __typeof__(hsa_amd_svm_discard_and_prefetch_batch_async) *prefetch_ranges;
static int (*copy_batch)(void **, void **, size_t *, size_t, void *, size_t *, size_t, size_t *, void *);
static int (**hip_hook)(void);

static void *load_symbol(const char *path, const char *name)
{
	void *library = dlopen(path, RTLD_NOW), *symbol = library ? dlsym(library, name) : NULL;
	if (!symbol)
		exit_with_error("load %s: %s", name, dlerror());
	return symbol;
}

static void complete_operations(void)
{
	usleep(TRANSFER_US);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		hsa_signal_store_screlease(signals[i], 0);
	pause_if_requested("completed");
}

static void submit_operations(struct call *batch, const struct operation *operations, uint32_t count)
{
	begin_call(batch, "hsa_amd_memory_async_batch_copy");
	MUST(end_call(batch, copy_operations(operations, count, 0, NULL)));
}

#define ARRAY(type, ...) ((type[]){__VA_ARGS__})
#define ADDRESS_OF_ARRAY(type, ...) ((uintptr_t)ARRAY(type, __VA_ARGS__))

static void call_hsa(void)
{
	hsa_agent_t cpu = agents.cpu, gpu0 = agents.gpus[0], gpu1 = agents.gpus[1];
	struct operation operations[] = {
		{1, LINEAR, 0, 0, signals[0], pinned.address, cpu, gpu0.handle, device.address, 1001},
		{1, LINEAR, 2, 0, signals[1], ARRAY(void *, pinned.address, pinned.address), cpu,
		 ADDRESS_OF_ARRAY(hsa_agent_t, gpu0, gpu1), ARRAY(void *, other.address, peer.address),
		 ADDRESS_OF_ARRAY(size_t, 1002, 1003)},
		{1, BROADCAST, 2, 0, signals[2], device.address, gpu0,
		 ADDRESS_OF_ARRAY(hsa_agent_t, gpu1, cpu), ARRAY(void *, peer.address, pinned.address), 1004},
		{1, SWAP, 0, 0, signals[3], pinned.address, cpu, gpu1.handle, peer.address, 1005, 1005},
		{1, LINEAR, 0, 0, signals[4], pinned.address, cpu, gpu0.handle, device.address, 0},
		{1, INDIRECT_SRC, 0, 0, signals[5], pinned.address, cpu, gpu0.handle, device.address, 1006},
		{1, RECT, 2, 0, signals[6], ARRAY(struct rect_pointer, {device.address}, {other.address}),
		 gpu0, ADDRESS_OF_ARRAY(hsa_agent_t, cpu, gpu1),
		 ARRAY(struct rect_pointer, {pinned.address}, {peer.address}),
		 ADDRESS_OF_ARRAY(hsa_dim3_t, {4, 5, 6}, {8, 9, 10})},
	};
	struct call batch = {"batch", "main", 1001 + 1002 + 1003 + 2 * 1004 + 2 * 1005 + 1006 + 120 + 720};
	submit_operations(&batch, operations, ARRAY_SIZE(operations));
	log_batch_element(&batch, device, pinned, 1001);
	log_batch_element(&batch, other, pinned, 1002);
	log_batch_element(&batch, peer, pinned, 1003);
	log_batch_element(&batch, peer, device, 1004);
	log_batch_element(&batch, pinned, device, 1004);
	log_batch_element(&batch, peer, pinned, 1005);
	log_batch_element(&batch, pinned, peer, 1005);
	log_batch_element(&batch, device, indirect, 1006);
	log_batch_element(&batch, pinned, device, 120);
	log_batch_element(&batch, peer, other, 720);
	complete_operations();

	struct call unsupported_batch = {"batch", "main", .bytes_hidden = true};
	operations[3].swap_size--;
	submit_operations(&unsupported_batch, operations, 4);
	operations[1].type = UNKNOWN_TYPE;
	submit_operations(&unsupported_batch, operations, 2);
	operations[0].version = 2;
	submit_operations(&unsupported_batch, operations, 1);

	struct call prefetch = {"prefetch", "main", 3 * 4096};
	begin_call(&prefetch, "hsa_amd_svm_discard_and_prefetch_batch_async");
	MUST(end_call(&prefetch,
		      prefetch_ranges(ARRAY(void *, pinned.address, device.address),
				      ARRAY(size_t, 4096, 8192), 2, &gpu0, 1, 0, NULL, signals[7])));
}

/* As HIP does, groups the elements by direction, and omits the intra-GPU copy, for which HIP uses a kernel.
 */
static int submit_grouped_elements(void)
{
	hsa_agent_t cpu = agents.cpu, gpu0 = agents.gpus[0], gpu1 = agents.gpus[1];
	struct operation download = {1,		 LINEAR,	 0,   0, signals[0], peer.address, gpu1,
				     cpu.handle, pinned.address, 2002};
	struct operation uploads = {1,
				    LINEAR,
				    2,
				    0,
				    signals[1],
				    ARRAY(void *, pinned.address, pinned.address),
				    cpu,
				    ADDRESS_OF_ARRAY(hsa_agent_t, gpu0, gpu1),
				    ARRAY(void *, device.address, peer.address),
				    ADDRESS_OF_ARRAY(size_t, 2001, 2004)};
	return copy_operations(&download, 1, 0, NULL) | copy_operations(&uploads, 1, 0, NULL);
}

static size_t failed_index;

/* Later releases of HIP validate every element before they enqueue any. */
static int reject_third_element(void)
{
	failed_index = 2;
	return hipErrorInvalidValue;
}

static void call_hip(void)
{
	const struct endpoint dsts[] = {device, pinned, other, peer}, srcs[] = {pinned, peer, device, pinned};
	void *dst_addresses[ARRAY_SIZE(dsts)], *src_addresses[ARRAY_SIZE(dsts)];
	size_t sizes[ARRAY_SIZE(dsts)];
	struct call batch = {"batch", "main", .has_stream = true, .stream = stream};
	for (size_t i = 0; i < ARRAY_SIZE(dsts); i++) {
		dst_addresses[i] = dsts[i].address;
		src_addresses[i] = srcs[i].address;
		batch.bytes += sizes[i] = 2001 + i;
	}
	int (*const hooks[])(void) = {reject_third_element, submit_grouped_elements};
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++) {
		*hip_hook = hooks[i];
		begin_call(&batch, "hipMemcpyBatchAsync");
		end_call(&batch, copy_batch(dst_addresses, src_addresses, sizes, ARRAY_SIZE(dsts), NULL, NULL,
					    0, &failed_index, stream));
	}
	for (size_t i = 0; i < ARRAY_SIZE(dsts); i++)
		log_batch_element(&batch, dsts[i], srcs[i], sizes[i]);
	complete_operations();
}

/* Logs only the batch calls, not their elements. Each element has 3 bytes. */
static void flood_ring(void)
{
	static void *dsts[FLOOD_ELEMENTS], *srcs[FLOOD_ELEMENTS];
	static size_t sizes[FLOOD_ELEMENTS];
	for (size_t i = 0; i < FLOOD_ELEMENTS; i++) {
		dsts[i] = device.address;
		srcs[i] = pinned.address;
		sizes[i] = 3;
	}
	for (int i = 0; i < FLOOD_BATCHES; i++) {
		struct call batch = {"batch", "main", 3 * FLOOD_ELEMENTS};
		begin_call(&batch, "hipMemcpyBatchAsync");
		MUST(end_call(&batch, copy_batch(dsts, srcs, sizes, FLOOD_ELEMENTS, NULL, NULL, 0,
						 &failed_index, stream)));
	}
}

int main(int argc, char **argv)
{
	if (argc != 4)
		exit_with_error("usage: hsa_batch_calls HIP HSA MODE");
	peer = allocate_buffer("device", 1, BUFFER_SIZE);
	device = allocate_buffer("device", 0, BUFFER_SIZE);
	other = allocate_buffer("device", 0, BUFFER_SIZE);
	pinned = allocate_buffer("pinned", 0, BUFFER_SIZE);
	agents = find_agents();
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		MUST(hsa_signal_create(1, 0, NULL, &signals[i]));
	copy_batch = load_symbol(argv[1], "hipMemcpyBatchAsync");
	hip_hook = load_symbol(argv[1], "stub_hook");
	copy_operations = load_symbol(argv[2], "hsa_amd_memory_async_batch_copy");
	prefetch_ranges = load_symbol(argv[2], "hsa_amd_svm_discard_and_prefetch_batch_async");
	pause_if_requested("ready");
	if (!strcmp(argv[3], "direct"))
		call_hsa();
	else if (!strcmp(argv[3], "nested"))
		call_hip();
	else
		flood_ring();
	pause_if_requested("done");
}
