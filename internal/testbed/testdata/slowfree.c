/* A preloaded library that delays a thread after HSA has unmapped a buffer, as a preemption would. */
#include <dlfcn.h>
#include <unistd.h>

enum { DELAY_US = 20000 };

int hsa_amd_memory_pool_free(void *address)
{
	int (*real_free)(void *) = dlsym(RTLD_NEXT, "hsa_amd_memory_pool_free");
	int status = real_free(address);
	usleep(DELAY_US);
	return status;
}
