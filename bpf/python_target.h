/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The thread whose Python stack is walked, which is the current one. An object that walks other threads
 * defines PYTHON_REMOTE_TARGET and its own versions of these functions: see page_cache.h.
 */
#pragma once

#include "kernel.h"

#ifndef PYTHON_REMOTE_TARGET

/* Reads size bytes at address in the thread's memory. On failure, it zeroes buffer and returns nonzero. */
static __always_inline long python_read_user(void *buffer, __u32 size, __u64 address)
{
	return bpf_probe_read_user(buffer, size, (void *)address);
}

static __always_inline __u64 python_get_thread_pointer(void)
{
	return bpf_get_current_task_btf()->thread.fsbase;
}

static __always_inline __u64 python_get_thread_start_time(void)
{
	return bpf_get_current_task_btf()->start_time;
}

/* Returns true if the walk will be repeated, and so must send no record. */
static __always_inline bool python_is_walk_aborted(void)
{
	return false;
}

#endif
