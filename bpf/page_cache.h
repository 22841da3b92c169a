/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Lets the Python walker read a thread that is not the current one; see python_target.h.
 *
 * User space copies pages of the target into its own memory, and runs the walker. The first read of any other
 * page aborts the walk, and user space adds that page and retries. bpf_copy_from_user_task is no alternative:
 * Linux 6.1 cannot pass its task to a global function, and it would also read a driver's mappings.
 */
#pragma once

#include "kernel.h"

#define PYTHON_REMOTE_TARGET

#define PAGE_INDEX_BITS 9
#define MAX_CACHED_PAGES (1 << PAGE_INDEX_BITS)
#define PAGE_UNREADABLE 1 /* a flag in the address of a cached page */

struct page_cache {
	__u64 thread_pointer;
	__u64 thread_start_time;
	__u64 contents;	    /* the address in the tracer of the pages' copies, in the order of addresses */
	__u64 missing_page; /* set by a read of a page that is not cached */
	__u64 page_count;
	__u64 addresses[MAX_CACHED_PAGES]; /* in the target, in ascending order */
} page_cache;

/* Returns the address of the copy of size bytes at address, or zero. size must not exceed PAGE_SIZE. */
__noinline __u64 translate_address(__u64 address, __u64 size)
{
	__u64 page = address & ~(PAGE_SIZE - 1), last_page = (address + MAX(size, 1) - 1) & ~(PAGE_SIZE - 1);
	__u64 first_index = 0;

	if (!page || page_cache.missing_page)
		return 0;
	/* A binary search without branches, so that the verifier follows one path. */
#pragma unroll
	for (int bit = PAGE_INDEX_BITS - 1; bit >= 0; bit--) {
		__u64 index = first_index + (1 << bit);
		__u64 is_cached = (index - page_cache.page_count) >> 63;
		__u64 is_not_above = (page_cache.addresses[index] - page - PAGE_SIZE) >> 63;

		barrier_var(is_cached);
		barrier_var(is_not_above);
		first_index += (is_cached & is_not_above) << bit;
	}
#pragma unroll
	for (int i = 0; i < 2; i++, page += PAGE_SIZE) {
		__u64 index = first_index + i;
		__u64 cached_page = page_cache.addresses[index % MAX_CACHED_PAGES];

		if (index >= page_cache.page_count)
			cached_page = 0;
		if ((cached_page & ~PAGE_UNREADABLE) != page)
			page_cache.missing_page = page;
		if (cached_page != page)
			return 0;
		if (page == last_page)
			return page_cache.contents + first_index * PAGE_SIZE + address % PAGE_SIZE;
	}
	return 0;
}

static __always_inline long python_read_user(void *buffer, __u32 size, __u64 address)
{
	return bpf_probe_read_user(buffer, size, (void *)translate_address(address, size));
}

static __always_inline __u64 python_get_thread_pointer(void)
{
	return page_cache.thread_pointer;
}

static __always_inline __u64 python_get_thread_start_time(void)
{
	return page_cache.thread_start_time;
}

static __always_inline bool python_is_walk_aborted(void)
{
	return page_cache.missing_page;
}
