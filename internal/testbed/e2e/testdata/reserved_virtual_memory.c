/*
 * A preloaded library that leaves hipMemMap memory a bare reserved range, as ROCm 6.4 to 7.1.0 do. Imported
 * IPC memory looks the same in every release that uses dma-buf. The simulated GPUs must have a large BAR.
 */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (protection == PROT_NONE && flags == (MAP_SHARED | MAP_FIXED))
		return address;
	return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

__typeof__(mmap) mmap64 __attribute__((alias("mmap")));
