/* The functions that HSA added after ROCm 7.2. */
#pragma once

#include <hsa/hsa.h>
#include <stdint.h>

enum { LINEAR, BROADCAST, SWAP, INDIRECT_SRC, INDIRECT_DST, INDIRECT_BOTH, RECT, UNKNOWN_TYPE };

/* hsa_amd_memory_copy_op_t. With entries, src, dst_agent, dst and size point to arrays. */
struct operation {
	uint16_t version, type, entry_count, traffic_class;
	hsa_signal_t signal;
	void *src;
	hsa_agent_t src_agent;
	uint64_t dst_agent;
	void *dst;
	uint64_t size, swap_size;
	uint64_t wait_and_signal[8];
};

/* hsa_amd_memory_copy_rect_ptr_t */
struct rect_pointer {
	void *base;
	size_t pitch, slice;
	hsa_dim3_t offset;
};

_Static_assert(sizeof(struct operation) == 128 && sizeof(struct rect_pointer) == 40, "AMD's sizes");

int hsa_amd_memory_async_batch_copy(const struct operation *operations, uint32_t count,
				    uint32_t dependency_count, const hsa_signal_t *dependencies);
int hsa_amd_svm_discard_and_prefetch_batch_async(void **dsts, size_t *sizes, uint32_t count,
						 const hsa_agent_t *agents, uint32_t agent_count,
						 uint32_t dependency_count, const hsa_signal_t *dependencies,
						 hsa_signal_t signal);
