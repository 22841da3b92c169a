/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Identifies a thread's CPython stack by a hash, and sends the stack on its first occurrence. */
#pragma once

#include "python_addresses.h"
#include "python_thread.h"

/* Maps the result of python_hash_addresses to the content hash of a stack that was sent in that epoch. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 13);
	__type(key, __u64);
	__type(value, __u64);
} python_stack_hashes SEC(".maps");

/* Returns the address of the thread's innermost frame, or zero if none, and stores its loop in *loop. */
static __always_inline __u64 python_find_innermost_frame(const struct python_runtime *runtime,
							 struct python_scratch *scratch, __u64 *loop)
{
	const struct python_layout *layout = &runtime->layout;
	__u64 pthread = python_get_thread_pointer();
	__u64 thread = python_find_thread_state(runtime, pthread);
	if (!thread ||
	    !python_read_memory(scratch->code.data, layout->thread_id + 8, PYTHON_RECORD_TEXT, thread) ||
	    PYTHON_READ_FIELD(__u64, scratch, layout->thread_id) != pthread)
		return 0;
	__u64 cframe = PYTHON_READ_FIELD(__u64, scratch, layout->thread_loop);
	*loop = layout->loop_previous ? cframe : 0;
	scratch->base_frame =
		layout->thread_base_frame ? PYTHON_READ_FIELD(__u64, scratch, layout->thread_base_frame) : 0;
	__u64 frame = layout->thread_frame ? PYTHON_READ_FIELD(__u64, scratch, layout->thread_frame)
					   : python_read_pointer(cframe + layout->loop_frame);
	return frame == scratch->base_frame ? 0 : frame;
}

/* Sends the stack, whose content hash is hash. Returns true on success. */
static __always_inline bool python_send_stack(const struct python_runtime *runtime,
					      struct python_scratch *scratch, __u64 hash)
{
	scratch->stack.header =
		(struct record_header){.kind = RECORD_PYTHON_STACK, .process = scratch->process};
	scratch->code.header =
		(struct record_header){.kind = RECORD_PYTHON_CODE, .process = scratch->process};
	scratch->stack.hash = hash;
	scratch->code.epoch = scratch->stack.epoch;
	scratch->code.minor = runtime->layout.minor;
	__u64 sent_hash = python_walk_frames(runtime, scratch, PYTHON_SEND);
	/* The hashes differ if a field was paged out. User space has a partial stack until it is resent. */
	if (scratch->has_send_failed || !python_send_frames(scratch) || sent_hash != hash)
		return false;
	python_mark_sent(scratch, hash);
	return true;
}

/*
 * Begins to identify the Python stack of the thread, which is in process, and returns false if it has none.
 * sp is the stack pointer of the innermost native frame.
 */
__noinline bool python_begin_stack(const struct python_runtime *runtime, struct python_scratch *scratch,
				   __u32 process, __u64 sp)
{
	if (!runtime || !scratch || !runtime->address)
		return false;

	const struct python_layout *layout = &runtime->layout;
	scratch->innermost_frame = python_find_innermost_frame(runtime, scratch, &scratch->innermost_loop);
	scratch->process = process;
	scratch->sp = sp;
	scratch->stack.epoch = python_bytes_sent / PYTHON_EPOCH_BYTES;
	scratch->frame_flags_mask = (layout->frame_entry ? 0xff00 : 0) | (layout->frame_owner ? 0xff : 0);
	python_begin_walk(scratch);
	return scratch->innermost_frame;
}

/*
 * Returns the hash of the stack that python_begin_stack found. The stack has been sent on return, unless the
 * ring buffer is full. native_stack_id is the native stack's id in the trie, or zero if unknown.
 */
__noinline __u64 python_finish_stack(const struct python_runtime *runtime, struct python_scratch *scratch,
				     __u32 native_stack_id)
{
	if (!runtime || !scratch)
		return 0;

	__u64 address_hash =
		runtime->generation ? python_hash_addresses(runtime, scratch, native_stack_id) : 0;
	__u64 *cached_hash = address_hash ? bpf_map_lookup_elem(&python_stack_hashes, &address_hash) : NULL;
	if (cached_hash)
		return *cached_hash;

	__u64 hash = python_walk_frames(runtime, scratch, PYTHON_HASH_CODE);
	bool is_sent = python_was_sent(scratch, hash) || python_send_stack(runtime, scratch, hash);
	if (is_sent && address_hash && scratch->stack.end != PYTHON_UNREADABLE)
		bpf_map_update_elem(&python_stack_hashes, &address_hash, &hash, BPF_ANY);
	return hash;
}

/* Returns the hash of the thread's Python stack, or zero if it has none, for a caller with no native walk. */
static __always_inline __u64 python_identify_stack(const struct python_runtime *runtime,
						   struct python_scratch *scratch, __u32 process, __u64 sp)
{
	return python_begin_stack(runtime, scratch, process, sp) ? python_finish_stack(runtime, scratch, 0)
								 : 0;
}
