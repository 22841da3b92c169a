/* virtual_locations copies hipMemMap memory whose GPU differs from the location given to hipMemCreate. It
 * needs ROCm 7.1 or later, which allocates on the current device, and two GPUs. */
#include "gpu.h"

enum { BLOCK_BYTES = 2 << 20, TINY_COPY_BYTES = 8, MEDIUM_COPY_BYTES = 50000 };

/* Maps a handle that is created for location while owner_gpu is the current device. */
static struct endpoint map_handle(int owner_gpu, hipMemLocation location)
{
	struct endpoint endpoint = {.memory = "virtual", .pci = get_pci_address(owner_gpu)};
	hipMemAllocationProp properties = {.type = hipMemAllocationTypePinned, .location = location};
	hipMemGenericAllocationHandle_t handle;

	MUST(hipSetDevice(owner_gpu));
	MUST(hipMemCreate(&handle, BLOCK_BYTES, &properties, 0));
	MUST(hipMemAddressReserve(&endpoint.address, BLOCK_BYTES, 0, NULL, 0));
	MUST(hipMemMap(endpoint.address, BLOCK_BYTES, 0, handle, 0));
	for (int i = 0; i < 2; i++) {
		hipMemAccessDesc access = {{hipMemLocationTypeDevice, i}, hipMemAccessFlagsProtReadWrite};

		MUST(hipMemSetAccess(endpoint.address, BLOCK_BYTES, &access, 1));
	}
	MUST(hipSetDevice(0));
	return endpoint;
}

static void make_logged_upload(const char *label, struct endpoint dst, struct endpoint src, size_t bytes)
{
	struct call call = describe_copy(label, dst, src, bytes, hipMemcpyDefault);

	MUST(LOG_CALL(&call, hipMemcpy, dst.address, src.address, bytes, hipMemcpyDefault));
}

int main(void)
{
	struct endpoint pinned = allocate_buffer("pinned", 0, BLOCK_BYTES);
	struct endpoint pageable = allocate_buffer("pageable", 0, BLOCK_BYTES);
	struct endpoint device = allocate_buffer("device", 0, BLOCK_BYTES);
	struct endpoint peer = map_handle(1, (hipMemLocation){hipMemLocationTypeDevice, 0});

	pause_if_requested("ready");
	struct endpoint host_located = map_handle(0, (hipMemLocation){hipMemLocationTypeHost, 0});

	make_logged_upload("peer", peer, pinned, TINY_COPY_BYTES);
	make_logged_upload("peer", peer, pinned, MEDIUM_COPY_BYTES);
	make_logged_upload("peer", peer, pageable, MEDIUM_COPY_BYTES);
	make_logged_upload("host-located", host_located, pinned, TINY_COPY_BYTES);
	make_logged_upload("host-located", host_located, pageable, MEDIUM_COPY_BYTES);
	make_logged_upload("device", device, pinned, TINY_COPY_BYTES);
	pause_if_requested("done");
	free_buffer(peer, BLOCK_BYTES);
	free_buffer(host_located, BLOCK_BYTES);
}
