/* flood KIND MILLISECONDS INTERVAL_NS makes copies of 64 bytes for MILLISECONDS, after the pause point
 * "ready". They start INTERVAL_NS apart on average, or back to back if that is 0. KIND is "host" for
 * hipMemcpy within the host, or "pinned" for hipMemcpyAsync to a GPU with a wait after every 16, and an
 * allocation and a free after every 4096. It prints the numbers of copies and of allocations, pauses at
 * "flooded", makes 10 copies of 4096 bytes, and pauses at "done". It writes no call log.
 */
#include "support/gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FLOOD_BYTES = 64, LATE_BYTES = 4096, COPIES_PER_WAIT = 16, COPIES_PER_ALLOCATION = 4096 };

int main(int argc, char **argv)
{
	static char src[LATE_BYTES], dst[LATE_BYTES];
	void *pinned, *device, *scratch;
	hipStream_t stream;

	if (argc != 4)
		exit_with_error("usage: flood host|pinned MILLISECONDS INTERVAL_NS");
	MUST(hipHostMalloc(&pinned, LATE_BYTES, 0) || hipMalloc(&device, LATE_BYTES) ||
	     hipStreamCreate(&stream));
	MUST(hipMemcpyAsync(device, pinned, FLOOD_BYTES, H2D, stream) || hipStreamSynchronize(stream));
	pause_if_requested("ready");

	int is_pinned = !strcmp(argv[1], "pinned");
	uint64_t start = get_boottime_ns(), end = start + atol(argv[2]) * 1000000, interval = atol(argv[3]);
	uint64_t copy_count = 0, allocation_count = 0;

	while (get_boottime_ns() < end) {
		for (int i = 0; i < COPIES_PER_WAIT; i++, copy_count++) {
			while (interval && get_boottime_ns() < start + copy_count * interval)
				;
			MUST(is_pinned ? hipMemcpyAsync(device, pinned, FLOOD_BYTES, H2D, stream)
				       : hipMemcpy(dst, src, FLOOD_BYTES, H2H));
		}
		if (is_pinned)
			MUST(hipStreamSynchronize(stream));
		if (is_pinned && copy_count % COPIES_PER_ALLOCATION == 0) {
			MUST(hipMalloc(&scratch, LATE_BYTES) || hipFree(scratch));
			allocation_count++;
		}
	}
	dprintf(STDOUT_FILENO, "%lu %lu\n", copy_count, allocation_count);

	pause_if_requested("flooded");
	for (int i = 0; i < 10; i++)
		MUST(hipMemcpy(dst, src, LATE_BYTES, H2H));
	pause_if_requested("done");
}
