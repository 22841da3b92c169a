/* A stub HSA library that submits nothing. The caller sets the signal to zero. */
#include <stddef.h>
#include <stdint.h>

volatile uint64_t last_signal;

int hsa_amd_memory_async_copy(void *dst, uint64_t dst_agent, const void *src, uint64_t src_agent,
			      size_t bytes, uint32_t dependency_count, const uint64_t *dependencies,
			      uint64_t signal)
{
	last_signal = signal;
	return 0;
}
