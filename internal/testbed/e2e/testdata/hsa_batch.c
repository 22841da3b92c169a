/* A stub of a later HSA, loaded in addition to the real one. It copies nothing: its caller completes the
 * signals. */
#include "hsa_batch.h"

__attribute__((noipa)) static int validate_list(const volatile char *buffer, const void *list, uint32_t count)
{
	return list && count ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

#define BODY(list, count)                                                                                    \
	{                                                                                                    \
		char buffer[200] = {};                                                                       \
		return validate_list(buffer, list, count);                                                   \
	}

/* roctap recognizes an HSA library by this export. */
hsa_status_t hsa_memory_copy(void *dst, const void *src, size_t size) BODY(dst, size)

	int hsa_amd_memory_async_batch_copy(const struct operation *operations, uint32_t count,
					    uint32_t dependency_count,
					    const hsa_signal_t *dependencies) BODY(operations, count)

		int hsa_amd_svm_discard_and_prefetch_batch_async(void **dsts, size_t *sizes, uint32_t count,
								 const hsa_agent_t *agents,
								 uint32_t agent_count,
								 uint32_t dependency_count,
								 const hsa_signal_t *dependencies,
								 hsa_signal_t signal) BODY(dsts, count)
