/* allocations MODE [COUNT] allocates and frees memory. A record's dst has the address or the handle, the
 * allocation's kind, and its GPU. The modes:
 *
 *   every   calls each allocation and free function on each GPU, and makes failing and captured calls
 *   leak    leaks LEAK_BYTES in leak_buffer, frees what use_scratch_buffer allocates, and frees a buffer that
 *           it allocated before "ready"
 *   reset   calls hipDeviceReset with a live allocation
 *   repeat  allocates and frees COUNT buffers on each of two threads, and then makes 100 * COUNT frees of
 * NULL
 */
#include "support/gpu.h"
#include "support/hip6.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { LEAK_BYTES = 3 << 20, GRANULE_BYTES = 2 << 20, ROW_COUNT = 5, SLICE_COUNT = 3 };

static int device;
static hipStream_t stream;
static size_t byte_count = 1 << 16;
static struct call allocation; /* the latest one */

#define OUTPUT ((void *)&allocation.dst.address)

/* Returns the log record of an allocation of kind, with a unique byte_count. */
static struct call *describe_allocation(const char *kind)
{
	bool is_on_host = !strcmp(kind, "pinned") || !strcmp(kind, "managed");
	byte_count += 4096;
	allocation = (struct call){"allocate", .bytes = byte_count,
				   .dst = {NULL, kind, is_on_host ? NULL : get_pci_address(device)}};
	if (!strcmp(kind, "pool"))
		allocation = with_stream(allocation, stream);
	return &allocation;
}

static struct call *describe_array(void)
{
	describe_allocation("device")->bytes_hidden = true;
	return &allocation;
}

static struct call *describe_free(void)
{
	allocation.role = "free";
	return &allocation;
}

#define ALLOCATE(kind, function, ...) MUST(LOG_CALL(describe_allocation(kind), function, __VA_ARGS__))
#define ALLOCATE_ARRAY(function, ...) MUST(LOG_CALL(describe_array(), function, OUTPUT, __VA_ARGS__))
#define FREE(function, ...) MUST(LOG_CALL(describe_free(), function, allocation.dst.address, ##__VA_ARGS__))

/* Logs a call of function that stores its pitch in pitch, and frees its row_count rows. */
#define ALLOCATE_PITCHED(address_value, pitch, row_count, function, ...)                                     \
	do {                                                                                                 \
		begin_call(describe_allocation("device"), #function);                                        \
		MUST(function(__VA_ARGS__));                                                                 \
		allocation.dst.address = address_value;                                                      \
		allocation.bytes = (pitch) * (row_count);                                                    \
		end_call(&allocation, 0);                                                                    \
		FREE(hipFree);                                                                               \
	} while (0)

static void allocate_linear_memory(void)
{
	void *address;
	size_t pitch;
	hipPitchedPtr volume;
	ALLOCATE("device", hipMalloc, OUTPUT, byte_count);
	FREE(hipFree);
	ALLOCATE("device", hipExtMallocWithFlags, OUTPUT, byte_count, hipDeviceMallocDefault);
	FREE(hipFree);
	ALLOCATE_PITCHED(address, pitch, ROW_COUNT, hipMallocPitch, &address, &pitch, 1001, ROW_COUNT);
	ALLOCATE_PITCHED(address, pitch, ROW_COUNT, hipMemAllocPitch, &address, &pitch, 2001, ROW_COUNT, 4);
	ALLOCATE_PITCHED(volume.ptr, volume.pitch, ROW_COUNT * SLICE_COUNT, hipMalloc3D, &volume,
			 (hipExtent){3001, ROW_COUNT, SLICE_COUNT});
	ALLOCATE("managed", hipMallocManaged, OUTPUT, byte_count, hipMemAttachGlobal);
	FREE(hipFree);
	ALLOCATE("pinned", hipHostMalloc, OUTPUT, byte_count, 0);
	FREE(hipHostFree);
	ALLOCATE("pinned", hipHostAlloc, OUTPUT, byte_count, 0);
	FREE(hipFreeHost);
	ALLOCATE("pinned", hipMallocHost, OUTPUT, byte_count);
	FREE(hipHostFree);
	ALLOCATE("pinned", hipMemAllocHost, OUTPUT, byte_count);
	FREE(hipFree);
}

static void allocate_arrays(void)
{
	hipChannelFormatDesc element = {.x = 32, .f = hipChannelFormatKindUnsigned};
	HIP_ARRAY_DESCRIPTOR plane = {64, 64, HIP_AD_FORMAT_UNSIGNED_INT32, 1};
	HIP_ARRAY3D_DESCRIPTOR volume = {64, 64, 4, HIP_AD_FORMAT_UNSIGNED_INT32, 1};
	ALLOCATE_ARRAY(hipMallocArray, &element, 64, 64, 0);
	FREE(hipFreeArray);
	ALLOCATE_ARRAY(hipMalloc3DArray, &element, (hipExtent){64, 64, 4}, 0);
	FREE(hipFreeArray);
	ALLOCATE_ARRAY(hipArrayCreate, &plane);
	FREE(hipArrayDestroy);
	ALLOCATE_ARRAY(hipArray3DCreate, &volume);
	FREE(hipArrayDestroy);
}

static void allocate_from_pools(void)
{
	hipMemPool_t pool;
	hipGraph_t graph;
	MUST(hipDeviceGetDefaultMemPool(&pool, device));
	ALLOCATE("pool", hipMallocAsync, OUTPUT, byte_count, stream);
	FREE(hipFreeAsync, stream);
	ALLOCATE("pool", hipMallocFromPoolAsync, OUTPUT, byte_count, pool, stream);
	FREE(hipFreeAsync, stream);
	MUST(hipStreamSynchronize(stream));
	if (ROCM_MAJOR < 6)
		return;
	MUST(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
	describe_allocation("pool")->captured = true;
	MUST(LOG_CALL(&allocation, hipMallocAsync, OUTPUT, byte_count, stream));
	allocation.bytes_hidden = true;
	FREE(hipFreeAsync, stream);
	MUST(hipStreamEndCapture(stream, &graph));
}

/* Logs a call that drops a reference to the latest allocation, other than the last one. */
#define DROP_REFERENCE(function, argument, ...)                                                              \
	MUST(LOG_CALL((&(struct call){"free", "reference", .dst = {argument}}), function, argument,          \
		      ##__VA_ARGS__))

/* Creates and maps a handle. The last reference is the mapping if is_unmapped_last, and otherwise the handle.
 */
static void allocate_virtual_memory(bool is_unmapped_last)
{
	void *address;
	hipMemGenericAllocationHandle_t retained_handle;
	allocation_properties properties = {.type = hipMemAllocationTypePinned,
					    .location = {hipMemLocationTypeDevice, device}};
	describe_allocation("virtual")->bytes = GRANULE_BYTES;
	MUST(LOG_CALL(&allocation, hipMemCreate, OUTPUT, GRANULE_BYTES, (void *)&properties, 0));
	MUST(hipMemAddressReserve(&address, GRANULE_BYTES, 0, NULL, 0));
	MUST(hipMemMap(address, GRANULE_BYTES, 0, allocation.dst.address, 0));
	if (ROCM_MAJOR >= 7) { /* earlier releases do not count this reference */
		MUST(hipMemRetainAllocationHandle(&retained_handle, address));
		DROP_REFERENCE(hipMemRelease, retained_handle);
	}
	if (is_unmapped_last) {
		DROP_REFERENCE(hipMemRelease, allocation.dst.address);
		MUST(LOG_CALL(describe_free(), hipMemUnmap, address, GRANULE_BYTES));
	} else {
		DROP_REFERENCE(hipMemUnmap, address, GRANULE_BYTES);
		FREE(hipMemRelease);
	}
}

static hsa_status_t find_global_pool(hsa_amd_memory_pool_t pool, void *found_pool)
{
	hsa_amd_segment_t segment;
	MUST(hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, &segment));
	*(hsa_amd_memory_pool_t *)found_pool = pool;
	return segment == HSA_AMD_SEGMENT_GLOBAL ? HSA_STATUS_INFO_BREAK : HSA_STATUS_SUCCESS;
}

static void allocate_through_hsa(void)
{
	struct agents agents = find_agents();
	hsa_amd_memory_pool_t device_pool, host_pool;
	hsa_amd_agent_iterate_memory_pools(agents.gpus[device], find_global_pool, &device_pool);
	hsa_amd_agent_iterate_memory_pools(agents.cpu, find_global_pool, &host_pool);
	ALLOCATE("device", hsa_amd_memory_pool_allocate, device_pool, byte_count, 0, OUTPUT);
	FREE(hsa_amd_memory_pool_free);
	ALLOCATE("pinned", hsa_amd_memory_pool_allocate, host_pool, byte_count, 0, OUTPUT);
	FREE(hsa_amd_memory_pool_free);
	ALLOCATE("device", hsa_memory_allocate, (hsa_region_t){device_pool.handle}, byte_count, OUTPUT);
	FREE(hsa_memory_free);
#if ROCM_MAJOR >= 6
	ALLOCATE("virtual", hsa_amd_vmem_handle_create, device_pool, byte_count, MEMORY_TYPE_NONE, 0, OUTPUT);
	MUST(LOG_CALL(describe_free(), hsa_amd_vmem_handle_release,
		      (hsa_amd_vmem_alloc_handle_t){(uint64_t)allocation.dst.address}));
#endif
}

/* Fails to allocate while LEAK_BYTES of device memory and some pinned memory are in use. */
static void make_failing_calls(void)
{
	describe_allocation("device")->bytes = LEAK_BYTES;
	MUST(LOG_CALL(&allocation, hipMalloc, OUTPUT, LEAK_BYTES));
	ALLOCATE("pinned", hipHostMalloc, OUTPUT, byte_count, 0);
	struct call oversized = {"allocate", .bytes = 1ul << 50, .dst = {NULL, "device"}};
	void *stale_address = &oversized;
	MUST(!LOG_CALL(&oversized, hipMalloc, &stale_address, oversized.bytes));
	struct call invalid_free = {"free", .dst = {&oversized}, .bytes_hidden = true};
	MUST(!LOG_CALL(&invalid_free, hipFree, &oversized));
	DROP_REFERENCE(hipFree, NULL);
}

static void call_every_function(void)
{
	int device_count;
	MUST(hipGetDeviceCount(&device_count));
	for (device = 0; device < device_count; device++) {
		MUST(hipSetDevice(device));
		MUST(hipStreamCreate(&stream));
		allocate_linear_memory();
		allocate_arrays();
		allocate_from_pools();
		SINCE_6(allocate_virtual_memory(false); allocate_virtual_memory(true));
		allocate_through_hsa();
	}
	device--;
	make_failing_calls();
}

__attribute__((noipa)) static void leak_buffer(void)
{
	describe_allocation("device")->bytes = LEAK_BYTES;
	MUST(LOG_CALL(&allocation, hipMalloc, OUTPUT, LEAK_BYTES));
}

__attribute__((noipa)) static void use_scratch_buffer(void)
{
	ALLOCATE("device", hipMalloc, OUTPUT, byte_count);
	FREE(hipFree);
}

static void *repeat_allocations(void *iteration_count)
{
	for (long i = 0; i < (long)iteration_count; i++) {
		void *address;
		MUST(hipMalloc(&address, 4096));
		MUST(hipFree(address));
	}
	return NULL;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "every";
	struct endpoint early_buffer = allocate_buffer("device", 0, LEAK_BYTES);
	MUST(hipStreamCreate(&stream));
	pause_if_requested("ready");
	if (!strcmp(mode, "every")) {
		call_every_function();
	} else if (!strcmp(mode, "leak")) {
		use_scratch_buffer();
		leak_buffer();
		use_scratch_buffer();
		allocation = (struct call){.dst = early_buffer, .bytes_hidden = true};
		FREE(hipFree);
	} else if (!strcmp(mode, "reset")) {
		leak_buffer();
		MUST(hipDeviceReset());
	} else if (!strcmp(mode, "repeat") && argc == 3) {
		pthread_t thread;
		MUST(pthread_create(&thread, NULL, repeat_allocations, (void *)atol(argv[2])));
		repeat_allocations((void *)atol(argv[2]));
		MUST(pthread_join(thread, NULL));
		for (long i = 100 * atol(argv[2]); i > 0; i--)
			MUST(hipFree(NULL));
	} else {
		exit_with_error("usage: allocations every | leak | reset | repeat COUNT");
	}
	pause_if_requested("done");
}
