#include "gpu.h"
#include "hip6.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

static char pci_addresses[64][16];

static void read_pci_addresses(void)
{
	int device_count;
	MUST(hipGetDeviceCount(&device_count));
	for (int i = 0; i < device_count; i++)
		MUST(hipDeviceGetPCIBusId(pci_addresses[i], sizeof pci_addresses[i], i));
}

const char *get_pci_address(int device)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, read_pci_addresses);
	return pci_addresses[device];
}

/* Maps whole pages, since the runtime pins whole pages and would treat adjacent data as pinned too. */
static void *map_pages(size_t bytes)
{
	void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(address == MAP_FAILED);
	return address;
}

static size_t round_up_to_granule(size_t bytes)
{
	const size_t granule = 2 << 20;
	return (bytes + granule - 1) / granule * granule;
}

/* Allocates through the virtual memory API, as PyTorch's expandable segments do. */
static void *map_virtual_memory(int device, size_t bytes)
{
	void *address;
	int device_count;
	hipMemGenericAllocationHandle_t handle;
	allocation_properties properties = {.type = hipMemAllocationTypePinned,
					    .location = {hipMemLocationTypeDevice, device}};
	MUST(hipMemCreate(&handle, bytes, (void *)&properties, 0));
	MUST(hipMemAddressReserve(&address, bytes, 0, NULL, 0));
	MUST(hipMemMap(address, bytes, 0, handle, 0));
	MUST(hipGetDeviceCount(&device_count));
	for (int i = 0; i < device_count; i++) {
		hipMemAccessDesc access = {.location = {hipMemLocationTypeDevice, i},
					   .flags = hipMemAccessFlagsProtReadWrite};
		MUST(hipMemSetAccess(address, bytes, &access, 1));
	}
	MUST(hipMemRelease(handle)); /* the mapping holds a reference */
	return address;
}

static bool has_memory_kind(struct endpoint buffer, const char *memory)
{
	return !strcmp(buffer.memory, memory);
}

struct endpoint allocate_buffer(const char *memory, int device, size_t bytes)
{
	struct endpoint buffer = {.memory = memory};
	int previous_device;
	MUST(hipGetDevice(&previous_device));
	MUST(hipSetDevice(device));
	if (has_memory_kind(buffer, "device") || has_memory_kind(buffer, "virtual"))
		buffer.pci = get_pci_address(device);

	if (has_memory_kind(buffer, "device"))
		MUST(hipMalloc(&buffer.address, bytes));
	else if (has_memory_kind(buffer, "virtual"))
		buffer.address = map_virtual_memory(device, round_up_to_granule(bytes));
	else if (has_memory_kind(buffer, "pinned"))
		MUST(hipHostMalloc(&buffer.address, bytes, 0));
	else if (has_memory_kind(buffer, "managed"))
		MUST(hipMallocManaged(&buffer.address, bytes, hipMemAttachGlobal));
	else if (has_memory_kind(buffer, "registered"))
		MUST(hipHostRegister(buffer.address = map_pages(bytes), bytes, 0));
	else if (has_memory_kind(buffer, "pageable"))
		buffer.address = map_pages(bytes);
	else
		exit_with_error("allocate: unknown memory kind \"%s\"", memory);
	MUST(hipSetDevice(previous_device));
	return buffer;
}

void free_buffer(struct endpoint buffer, size_t bytes)
{
	if (has_memory_kind(buffer, "virtual")) {
		/* The range stays reserved, as PyTorch's does. In HIP 6.3, hipMemAddressFree races with
		 * the runtime's own thread and with other reservations, and can crash. */
		MUST(hipMemUnmap(buffer.address, round_up_to_granule(bytes)));
	} else if (has_memory_kind(buffer, "pinned")) {
		MUST(hipHostFree(buffer.address));
	} else if (has_memory_kind(buffer, "registered")) {
		MUST(hipHostUnregister(buffer.address));
		MUST(munmap(buffer.address, bytes));
	} else if (has_memory_kind(buffer, "pageable")) {
		MUST(munmap(buffer.address, bytes));
	} else {
		MUST(hipFree(buffer.address));
	}
}

struct endpoint allocate_array(size_t width, size_t height, size_t depth)
{
	int device;
	hipArray_t array;
	hipChannelFormatDesc element = {.x = 32, .f = hipChannelFormatKindUnsigned};
	MUST(hipGetDevice(&device));
	MUST(hipMalloc3DArray(&array, &element, (hipExtent){width, height, depth}, 0));
	return (struct endpoint){array, "array", get_pci_address(device)};
}

hsa_ext_image_t create_image(hsa_agent_t gpu, size_t width, size_t height)
{
	const hsa_ext_image_descriptor_t descriptor = {
		.geometry = HSA_EXT_IMAGE_GEOMETRY_2D,
		.width = width,
		.height = height,
		.format = {HSA_EXT_IMAGE_CHANNEL_TYPE_UNSIGNED_INT32, HSA_EXT_IMAGE_CHANNEL_ORDER_R},
	};
	hsa_ext_image_data_info_t requirements;
	hsa_ext_image_t image;
	MUST(hsa_ext_image_data_get_info(gpu, &descriptor, HSA_ACCESS_PERMISSION_RW, &requirements));
	char *data = allocate_buffer("device", 0, requirements.size + requirements.alignment).address;
	data += -(uintptr_t)data % requirements.alignment;
	MUST(hsa_ext_image_create(gpu, &descriptor, data, HSA_ACCESS_PERMISSION_RW, &image));
	return image;
}
