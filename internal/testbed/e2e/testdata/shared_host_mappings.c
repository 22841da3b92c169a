/* A preloaded library that makes the runtime's host allocations MAP_SHARED, as in ROCm 7.1, 7.2.0 and 10. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* libhsakmt reserves a range, and then maps it with exactly these arguments. */
void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (protection == (PROT_READ | PROT_WRITE) && flags == (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED))
		flags ^= MAP_PRIVATE | MAP_SHARED;
	return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

__typeof__(mmap) mmap64 __attribute__((alias("mmap")));
