/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds the current thread's PyThreadState as PyGILState_GetThisThreadState does, with glibc on x86-64. */
#pragma once

#include "python_walk.h"

/* Returns the value of key for the thread pthread, as glibc's pthread_getspecific does on x86-64. */
static __always_inline __u64 python_get_thread_specific(__u64 pthread, __u32 key)
{
	const __u64 first_block_offset = 0x310, blocks_offset = 0x510, keys_per_block = 32, entry_size = 16;
	__u64 block = pthread + first_block_offset;
	if (key >= keys_per_block)
		block = python_read_pointer(pthread + blocks_offset + key / keys_per_block * 8);
	return block ? python_read_pointer(block + key % keys_per_block * entry_size + 8) : 0;
}

/*
 * Returns what __tls_get_addr would for the tls_index at index_address, or zero if the thread has no TLS
 * block for that module. glibc updates a thread's DTV lazily, so the block may belong to a module that was
 * unloaded.
 */
static __always_inline __u64 python_resolve_tls_index(__u64 pthread, __u64 index_address)
{
	const __u64 dtv_offset = 8, entry_size = 16, unallocated = -1;
	struct {
		__u64 module, offset;
	} index;
	if (python_read_user(&index, sizeof(index), index_address) || !index.module)
		return 0;
	__u64 dtv = python_read_pointer(pthread + dtv_offset);
	if (index.module > python_read_pointer(dtv - entry_size)) /* dtv[-1] holds the length */
		return 0;
	__u64 block = python_read_pointer(dtv + index.module * entry_size);
	return block && block != unallocated ? block + index.offset : 0;
}

/* Returns the current thread's value of a thread-local pointer, or zero if it cannot be read. */
__noinline __u64 python_read_tls(const struct python_tls *tls, __u64 pthread)
{
	if (!tls)
		return 0;
	__u64 base = pthread;
	if (tls->index_slot) {
		base = python_resolve_tls_index(pthread, tls->index_slot);
	} else if (tls->offset_slot) {
		/* Static TLS lies below the thread pointer. A dynamic descriptor points to a tls_index. */
		__s64 argument = python_read_pointer(tls->offset_slot);
		base = argument < 0 ? pthread + argument : python_resolve_tls_index(pthread, argument);
	}
	return base ? python_read_pointer(base + tls->displacement) : 0;
}

/* Returns the address of the thread's state, or zero. The thread need not hold the GIL or be attached. */
static __always_inline __u64 python_find_thread_state(const struct python_runtime *runtime, __u64 pthread)
{
	if (!runtime->layout.key)
		return python_read_tls(&runtime->thread_state, pthread);
	/* Py_tss_t holds a 32-bit initialized flag, followed by the 32-bit key. */
	__u64 key = python_read_pointer(runtime->address + runtime->layout.key);
	return (__u32)key ? python_get_thread_specific(pthread, key >> 32) : 0;
}
