/* host_memory copies between GPU 0 and host memory of many origins. Each copy has a label, "origin/size". */
#include "gpu.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
	PAGE_BYTES = 4096,
	HUGE_PAGE_BYTES = 2 << 20,
	SMALL_BLOCK_BYTES = 1 << 20,
	LARGE_BLOCK_BYTES = 4 << 20,
	TINY_COPY_BYTES = 8,	    /* makes no HSA copy */
	MEDIUM_COPY_BYTES = 50000,  /* is staged if it is pageable */
	LARGE_COPY_BYTES = 3 << 20, /* is locked for the call if it is pageable */
};

static struct endpoint device;

static void make_logged_copy(const char *origin, const char *size_name, struct endpoint host, size_t bytes,
			     hipMemcpyKind kind)
{
	struct endpoint dst = kind == H2D ? device : host, src = kind == H2D ? host : device;
	char label[64];

	snprintf(label, sizeof label, "%s/%s", origin, size_name);
	struct call call = describe_copy(label, dst, src, bytes, kind);

	MUST(LOG_CALL(&call, hipMemcpy, dst.address, src.address, bytes, kind));
}

/* The first tiny copy precedes any evidence from HSA, and the second follows it. */
static void copy_each_size(const char *origin, struct endpoint host, size_t block_bytes)
{
	make_logged_copy(origin, "first", host, TINY_COPY_BYTES, H2D);
	make_logged_copy(origin, "upload", host, MEDIUM_COPY_BYTES, H2D);
	make_logged_copy(origin, "download", host, MEDIUM_COPY_BYTES, D2H);
	if (block_bytes >= LARGE_COPY_BYTES)
		make_logged_copy(origin, "large", host, LARGE_COPY_BYTES, H2D);
	make_logged_copy(origin, "last", host, TINY_COPY_BYTES, D2H);
}

static struct endpoint map_pageable(void *address, size_t bytes, int flags, int fd)
{
	address = mmap(address, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
	MUST(address == MAP_FAILED);
	return (struct endpoint){address, "pageable"};
}

/* Maps pageable memory with the flags that the runtime gives to a block of LARGE_BLOCK_BYTES. */
static struct endpoint map_like_runtime(void *address, int sharing_flag)
{
	struct endpoint endpoint = map_pageable(address, LARGE_BLOCK_BYTES,
						sharing_flag | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1);

	MUST(madvise(address, LARGE_BLOCK_BYTES, MADV_HUGEPAGE));
	return endpoint;
}

static void *find_aligned_range(void)
{
	const size_t bytes = LARGE_BLOCK_BYTES + HUGE_PAGE_BYTES;
	char *address = map_pageable(NULL, bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1).address;

	MUST(munmap(address, bytes));
	return address + -(uintptr_t)address % HUGE_PAGE_BYTES;
}

static struct endpoint map_shared_file(void)
{
	int fd = memfd_create("loader", 0);

	MUST(fd < 0 || ftruncate(fd, LARGE_BLOCK_BYTES));
	return map_pageable(NULL, LARGE_BLOCK_BYTES, MAP_SHARED, fd);
}

/* Fills the guard page after a pinned block. The kernel merges the two if they have the same flags. */
static struct endpoint map_guard_page(struct endpoint block, size_t bytes)
{
	return map_pageable((char *)block.address + bytes, PAGE_BYTES,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
}

int main(void)
{
	device = allocate_buffer("device", 0, LARGE_BLOCK_BYTES);
	struct endpoint small_block = allocate_buffer("pinned", 0, SMALL_BLOCK_BYTES);
	struct endpoint adjacent_page = map_guard_page(small_block, SMALL_BLOCK_BYTES);
	struct endpoint large_block = allocate_buffer("pinned", 0, LARGE_BLOCK_BYTES);
	struct endpoint registered = allocate_buffer("registered", 0, SMALL_BLOCK_BYTES);
	struct endpoint managed = allocate_buffer("managed", 0, LARGE_BLOCK_BYTES);

	pause_if_requested("ready");
	copy_each_size("small", small_block, SMALL_BLOCK_BYTES);
	make_logged_copy("adjacent", "tiny", adjacent_page, TINY_COPY_BYTES, H2D);
	copy_each_size("large", large_block, LARGE_BLOCK_BYTES);
	copy_each_size("managed", managed, LARGE_BLOCK_BYTES);
	copy_each_size("malloc", (struct endpoint){calloc(1, LARGE_BLOCK_BYTES), "pageable"},
		       LARGE_BLOCK_BYTES);
	copy_each_size("huge", map_like_runtime(find_aligned_range(), MAP_PRIVATE), LARGE_BLOCK_BYTES);
	copy_each_size("shared", map_like_runtime(find_aligned_range(), MAP_SHARED), LARGE_BLOCK_BYTES);
	copy_each_size("file", map_shared_file(), LARGE_BLOCK_BYTES);

	make_logged_copy("registered", "upload", registered, MEDIUM_COPY_BYTES, H2D);
	MUST(hipHostUnregister(registered.address));
	copy_each_size("unregistered", (struct endpoint){registered.address, "pageable"}, SMALL_BLOCK_BYTES);

	make_logged_copy("large", "again", large_block, MEDIUM_COPY_BYTES, H2D);
	free_buffer(large_block, LARGE_BLOCK_BYTES);
	copy_each_size("reused", map_like_runtime(large_block.address, MAP_PRIVATE), LARGE_BLOCK_BYTES);
	pause_if_requested("done");
}
