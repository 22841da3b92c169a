/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Hashes the addresses in a Python stack without reading a code object. Within a generation they determine
 * the result of python_walk_frames, so this is the only walk that a repeated stack needs.
 *
 * From 3.12, the chain of frames passes through the C stack once for each interpreter loop. The native walk
 * of a call reads the same memory in the same order, so this walk advances with it and uses its windows.
 */
#pragma once

#include "python_frames.h"

/* A callback's return costs more than a frame does, if the kernel mitigates return speculation. */
#define PYTHON_FRAMES_PER_STEP 16

/* A frame up to this many bytes above the native window is probably in a later one. */
#define PYTHON_MAX_LOOP_DISTANCE (64 << 10)

/* Returns the copy of the frame at address in native_window, or NULL. native_window may be NULL. */
static __always_inline const __u8 *python_find_native_frame(const struct python_scratch *scratch,
							    const struct python_native_window *native_window,
							    __u64 address)
{
	return native_window ? python_find_in_range(&scratch->native_range, native_window->bytes, WINDOW_SIZE,
						    address)
			     : NULL;
}

/*
 * Hashes frames from scratch->frame on, with at most one read of user memory. native_window may be NULL.
 * Returns PYTHON_MORE if frames remain. It is a global function so that the verifier checks its loop only
 * once.
 */
__noinline int python_hash_frames(const struct python_layout *layout, struct python_scratch *scratch,
				  const struct python_native_window *native_window)
{
	if (!layout || !scratch ||
	    !(python_find_native_frame(scratch, native_window, scratch->frame) ||
	      python_load_frame(layout, scratch, scratch->frame)))
		return PYTHON_UNREADABLE;

	__u64 address = scratch->frame, hash = scratch->hash;
	int frame_count = 0;
#pragma nounroll
	for (; frame_count < PYTHON_FRAMES_PER_STEP && address != scratch->base_frame; frame_count++) {
		struct python_frame_fields frame;
		if (!python_decode_frame(layout,
					 python_find_frame(scratch, address)
						 ?: python_find_native_frame(scratch, native_window, address),
					 &frame))
			break;
		if (python_is_entry_frame(layout, &frame)) {
			hash = python_mix_hash(hash, python_get_loop_offset(scratch, address));
		} else {
			/* The inner hash does not depend on the previous frame, so the CPU overlaps it. */
			__u64 flags = (frame.entry << 8 | frame.owner) & scratch->frame_flags_mask;
			hash = python_mix_hash(hash,
					       python_mix_hash(frame.code, flags << 48) + frame.instruction);
			scratch->callee = address;
		}
		address = frame.previous;
	}
	scratch->frame = address;
	scratch->hash = hash;
	scratch->depth += frame_count;
	if (address == 0 || address == scratch->base_frame)
		return PYTHON_ROOT;
	/* The hash then covers every frame that python_walk_frames can visit. */
	return scratch->depth >= PYTHON_MAX_STEPS ? PYTHON_TOO_DEEP : PYTHON_MORE;
}

static long python_visit_frames(__u32 index, struct python_walk *walk)
{
	walk->scratch->stack.end = python_hash_frames(&walk->runtime->layout, walk->scratch, NULL);
	return walk->scratch->stack.end != PYTHON_MORE;
}

struct python_window_walk {
	const struct python_layout *layout;
	struct python_scratch *scratch;
	const struct python_native_window *native_window;
};

static long python_visit_window_frames(__u32 index, struct python_window_walk *walk)
{
	struct python_scratch *scratch = walk->scratch;
	__u64 window_end = scratch->native_range.start + scratch->native_range.frame_limit;

	if (scratch->frame - window_end < PYTHON_MAX_LOOP_DISTANCE)
		return 1;
	scratch->stack.end = python_hash_frames(walk->layout, scratch, walk->native_window);
	return scratch->stack.end != PYTHON_MORE;
}

/* Returns true if walk has frames left to hash that may be on the C stack. Its scratch may be NULL. */
static __always_inline bool python_needs_native_window(const struct python_walk *walk)
{
	return walk->scratch && walk->runtime->layout.minor >= 12 && walk->runtime->generation &&
	       walk->scratch->stack.end == PYTHON_MORE;
}

/*
 * Continues the hash until it needs a later window of the native walk. native_window holds size bytes of the
 * C stack from start.
 */
__noinline int python_hash_native_window(const struct python_runtime *runtime, struct python_scratch *scratch,
					 const struct python_native_window *native_window, __u64 start,
					 __u64 size)
{
	if (!runtime || !scratch || !native_window || size < PYTHON_FRAME_PREFIX_SIZE)
		return 0;

	struct python_window_walk walk = {&runtime->layout, scratch, native_window};
	scratch->native_range = (struct python_range){start, size - PYTHON_FRAME_PREFIX_SIZE + 1};
	bpf_loop(PYTHON_MAX_STEPS, python_visit_window_frames, &walk, 0);
	return 0;
}

static long python_visit_loop(__u32 index, struct python_walk *walk)
{
	struct python_scratch *scratch = walk->scratch;
	scratch->hash = python_mix_hash(scratch->hash, python_get_loop_offset(scratch, scratch->loop));
	scratch->loop = python_read_pointer(scratch->loop + walk->runtime->layout.loop_previous);
	return !scratch->loop;
}

/*
 * Hashes the remaining frames, and returns the hash of the addresses in the stack, or zero if a frame is
 * unreadable. native_stack_id is zero if unknown.
 */
static __always_inline __u64 python_hash_addresses(const struct python_runtime *runtime,
						   struct python_scratch *scratch, __u32 native_stack_id)
{
	struct python_walk walk = {runtime, scratch};

	if (scratch->stack.end == PYTHON_MORE)
		bpf_loop(PYTHON_MAX_STEPS, python_visit_frames, &walk, 0);
	if (scratch->stack.end == PYTHON_MORE || scratch->stack.end == PYTHON_UNREADABLE)
		return 0;
	/* Each loop's address costs a read, and native_stack_id already determines them. */
	if (scratch->loop && native_stack_id)
		scratch->hash = python_mix_hash(scratch->hash, native_stack_id);
	else if (scratch->loop)
		bpf_loop(PYTHON_MAX_FRAMES, python_visit_loop, &walk, 0);

	__u64 hash = python_mix_hash(scratch->hash, (__u64)scratch->stack.epoch << 8 | scratch->stack.end);
	/* An exited thread's bytecode addresses can be reused within a generation. */
	if (runtime->layout.code_bytecode_copies)
		hash = python_mix_hash(hash, python_get_thread_start_time());
	return python_mix_hash(hash, runtime->generation);
}
