/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Walks the linked list of Python frames, from the innermost to the root. */
#pragma once

#include "python_code.h"

#define PYTHON_MAX_FRAMES 512
#define PYTHON_MAX_STEPS (2 * PYTHON_MAX_FRAMES + 1) /* each frame may have an entry frame */
#define PYTHON_FRAME_PREFIX_SIZE 80 /* bytes at the start of a frame that hold the required fields */

static __always_inline bool python_send_frames(struct python_scratch *scratch)
{
	__u64 size = offsetof(struct python_stack_record, frames) +
		     scratch->stack.count * sizeof(struct python_frame);
	bool is_sent = python_send_record(scratch, &scratch->stack, size, sizeof(scratch->stack));
	scratch->stack.first += scratch->stack.count;
	scratch->stack.count = 0;
	return is_sent;
}

__noinline int python_record_frame(struct python_scratch *scratch, __u64 code, __s32 instruction, __u32 loop)
{
	if (!scratch)
		return false;
	__u64 index = scratch->stack.count++;
	scratch->stack.frames[index % PYTHON_RECORD_FRAMES] = (struct python_frame){code, instruction, loop};
	return scratch->stack.count < PYTHON_RECORD_FRAMES || python_send_frames(scratch);
}

/* Returns the offset of loop from the innermost SP, or zero if loop is zero or on another stack. */
static __always_inline __u64 python_get_loop_offset(const struct python_scratch *scratch, __u64 loop)
{
	__u64 offset = loop - scratch->sp;
	return offset >> 32 ? 0 : offset;
}

/* Adds a frame to the hash and, in the PYTHON_SEND pass, to the record. Returns false if sending failed. */
static __always_inline bool python_add_frame(struct python_scratch *scratch, __u64 code, __s32 instruction,
					     __u64 loop)
{
	loop = python_get_loop_offset(scratch, loop);
	scratch->hash =
		python_mix_hash(python_mix_hash(scratch->hash, code), loop << 32 | (__u32)instruction);
	return scratch->pass != PYTHON_SEND || python_record_frame(scratch, code, instruction, loop);
}

/* The fields of a frame that the walk uses. */
struct python_frame_fields {
	__u64 previous, code, instruction;
	__u8 entry, owner;
};

/* Returns the copy of the frame at address in bytes, which has size bytes and holds range, or NULL. */
static __always_inline const __u8 *python_find_in_range(const struct python_range *range, const __u8 *bytes,
							__u64 size, __u64 address)
{
	__u64 offset = address - range->start;
	barrier_var(offset);
	return offset < range->frame_limit && offset <= size ? bytes + offset : NULL;
}

/* Returns the copy of the frame at address in a window of scratch, or NULL if neither contains it. */
static __always_inline const __u8 *python_find_frame(const struct python_scratch *scratch, __u64 address)
{
	return python_find_in_range(&scratch->below.range, scratch->below.bytes, PYTHON_WINDOW_SIZE, address)
		       ?: python_find_in_range(&scratch->above.range, scratch->above.bytes,
					       PYTHON_WINDOW_SIZE, address);
}

/*
 * Returns a copy of the frame at address, or NULL if it is unreadable. Two windows let one read cover several
 * frames. The window "below" extends to lower addresses, because a caller is often just below its callee, and
 * from 3.11 almost always. The window "above" serves all other frames. From 3.12 it extends to higher
 * addresses, because each entry frame is higher on the C stack than the previous one.
 */
static __always_inline const __u8 *python_load_frame(const struct python_layout *layout,
						     struct python_scratch *scratch, __u64 address)
{
	const __u8 *frame = python_find_frame(scratch, address);
	if (frame)
		return frame;

	bool is_object = layout->minor == 10;
	__u64 prefix_size = is_object ? layout->frame_instruction + 8 : PYTHON_FRAME_PREFIX_SIZE;
	__u64 start = address, end = address + prefix_size;
	__u64 page = address & ~(PAGE_SIZE - 1); /* adjacent pages may be unmapped */
	struct python_window *window = &scratch->above;
	if (scratch->callee - address <= PYTHON_WINDOW_SIZE) {
		window = &scratch->below;
		start = MAX(end - PYTHON_WINDOW_SIZE, page);
	} else if (layout->minor >= 12) {
		end = MAX(end, MIN(start + PYTHON_WINDOW_SIZE, page + PAGE_SIZE));
	}
	window->range = (struct python_range){start, end - start - prefix_size + 1};
	if (!python_read_memory(window->bytes, end - start, PYTHON_WINDOW_SIZE, start))
		return NULL;
	return python_find_in_range(&window->range, window->bytes, PYTHON_WINDOW_SIZE, address);
}

/* Sets fields from frame, the copy of a frame. Returns false if frame is NULL. */
static __always_inline bool python_decode_frame(const struct python_layout *layout, const __u8 *frame,
						struct python_frame_fields *fields)
{
	if (!frame)
		return false;
	*fields = (struct python_frame_fields){
		*(__u64 *)(frame + layout->frame_previous),
		*(__u64 *)(frame + layout->frame_code) & ~7, /* clears the tag bits of 3.14 */
		*(__u64 *)(frame + layout->frame_instruction),
		frame[layout->frame_entry],
		frame[layout->frame_owner],
	};
	return true;
}

/* Returns true if frame is the one that an interpreter loop keeps on the C stack, from 3.12. */
static __always_inline bool python_is_entry_frame(const struct python_layout *layout,
						  const struct python_frame_fields *frame)
{
	const __u8 owned_by_c_stack = 3;
	return frame->owner >= owned_by_c_stack && layout->frame_owner;
}

/*
 * In a free-threaded build, converts the last frame's instruction from an index relative to the code object's
 * own bytecode to one within the thread-local copy that the frame runs. Returns -1 if it lies in neither: a
 * sample can occur between the stores of tlbc_index and instr_ptr.
 */
__noinline __s64 python_resolve_tlbc_index(const struct python_layout *layout, struct python_scratch *scratch,
					   __u64 instruction)
{
	const __u64 entries_offset = 8; /* in _PyCodeArray */
	if (!layout || !scratch)
		return -1;
	if (instruction < scratch->code_units)
		return instruction;
	__u32 index;
	if (python_read_user(&index, sizeof(index), scratch->callee + layout->frame_bytecode_index))
		return -1;
	__u64 pointer = scratch->code_address + layout->code_instructions + (instruction << 1);
	instruction =
		(pointer - python_read_pointer(scratch->code_copies + entries_offset + 8 * (__u64)index)) >>
		1;
	return instruction < scratch->code_units ? instruction : -1;
}

static __always_inline enum python_end python_process_frame(const struct python_runtime *runtime,
							    struct python_scratch *scratch,
							    bool resolves_copies)
{
	const struct python_layout *layout = &runtime->layout;
	struct python_frame_fields frame;
	__u64 address = scratch->frame;
	if (!address)
		return scratch->may_be_root ? PYTHON_ROOT : PYTHON_UNREADABLE;
	if (!python_decode_frame(layout, python_load_frame(layout, scratch, address), &frame))
		return PYTHON_UNREADABLE;
	scratch->frame = frame.previous;

	/* A sample can precede the linking of a frame, and so end at a generator without a caller. */
	const __u8 owned_by_thread = 0;
	bool is_entry_frame = python_is_entry_frame(layout, &frame);
	scratch->may_be_root = layout->frame_entry ? frame.entry && frame.owner == owned_by_thread
						   : is_entry_frame || !layout->frame_owner;
	if (is_entry_frame) {
		/* The base frame belongs to no loop, and its address differs between threads. */
		if (scratch->frame == scratch->base_frame)
			scratch->frame = 0;
		return python_add_frame(scratch, 0, 0, address) ? PYTHON_MORE : PYTHON_UNREADABLE;
	}
	if (scratch->depth++ == PYTHON_MAX_FRAMES)
		return PYTHON_TOO_DEEP;
	scratch->callee = address;

	if (frame.code != scratch->code_address) {
		scratch->code_address = frame.code;
		scratch->code_id = python_identify_code(runtime, scratch, frame.code);
	}
	if (layout->code_instructions)
		frame.instruction = (frame.instruction - frame.code - layout->code_instructions) >> 1;
	if (resolves_copies) {
		frame.instruction = python_resolve_tlbc_index(layout, scratch, frame.instruction);
		if ((__s64)frame.instruction < 0)
			return PYTHON_UNREADABLE;
	}
	if (!scratch->code_id ||
	    !python_add_frame(scratch, scratch->code_id, frame.instruction, scratch->loop))
		return PYTHON_UNREADABLE;
	if (layout->loop_previous && (!layout->frame_entry || frame.entry))
		scratch->loop = python_read_pointer(scratch->loop + layout->loop_previous);
	return PYTHON_MORE;
}

static long python_visit_frame(__u32 index, struct python_walk *walk)
{
	walk->scratch->stack.end = python_process_frame(walk->runtime, walk->scratch, false);
	return walk->scratch->stack.end != PYTHON_MORE;
}

/* A separate callback, because the TLBC lookup would make python_visit_frame spill registers. */
static long python_visit_free_threaded_frame(__u32 index, struct python_walk *walk)
{
	walk->scratch->stack.end = python_process_frame(walk->runtime, walk->scratch, true);
	return walk->scratch->stack.end != PYTHON_MORE;
}

/* Resets the state of scratch for a walk from the innermost frame. */
static __always_inline void python_begin_walk(struct python_scratch *scratch)
{
	scratch->frame = scratch->callee = scratch->innermost_frame;
	scratch->loop = scratch->innermost_loop;
	scratch->hash = python_mix_hash(scratch->process, 0);
	scratch->below.range.frame_limit = scratch->above.range.frame_limit = 0;
	scratch->depth = 0;
	scratch->stack.end = PYTHON_MORE;
}

/* Walks the stack from the innermost frame, and returns the hash for pass. The hash is never zero. */
__noinline __u64 python_walk_frames(const struct python_runtime *runtime, struct python_scratch *scratch,
				    enum python_pass pass)
{
	if (!runtime || !scratch)
		return 0;
	python_begin_walk(scratch);
	scratch->pass = pass;
	scratch->code_address = scratch->code_id = scratch->file_address = 0;
	scratch->stack.first = scratch->stack.count = 0;
	scratch->has_send_failed = false;

	struct python_walk walk = {runtime, scratch};
	if (runtime->layout.code_bytecode_copies) {
		bpf_loop(PYTHON_MAX_STEPS, python_visit_free_threaded_frame, &walk, 0);
		/* Prevents merging of the calls: the kernel inlines bpf_loop only for one callback. */
		asm volatile("");
	} else {
		bpf_loop(PYTHON_MAX_STEPS, python_visit_frame, &walk, 0);
	}
	/* A sample can read a stale entry frame that links to itself. */
	if (scratch->stack.end == PYTHON_MORE)
		scratch->stack.end = PYTHON_UNREADABLE;
	return python_mix_hash(scratch->hash, scratch->stack.end) ?: 1;
}
