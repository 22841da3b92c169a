/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The state of a Python stack walk, and its primitives for reading memory and sending records. */
#pragma once

#include "python_records.h"
#include "python_target.h"

#define PYTHON_WINDOW_SIZE 3072 /* bytes per read; task storage has space for two windows */

/* The length of an epoch in bytes sent. Each epoch resends its records, which bounds user-space memory. */
#define PYTHON_EPOCH_BYTES (16 << 20)

enum python_pass : __u8 {
	PYTHON_HASH_CODE, /* hash the code objects' ids */
	PYTHON_SEND,
};

/* The verifier requires this many bytes after a frame's start: the largest layout offset, and a word. */
#define PYTHON_WINDOW_PADDING (256 + 8)

/* The part of the target's memory that a buffer holds. */
struct python_range {
	__u64 start;
	__u64 frame_limit; /* a frame's prefix is in the buffer if its offset from start is less than this */
};

struct python_window {
	struct python_range range;
	__u8 bytes[PYTHON_WINDOW_SIZE + PYTHON_WINDOW_PADDING];
};

/* A window of the C stack that the native walk has read. The padding is the memory that follows it. */
struct python_native_window {
	__u8 bytes[WINDOW_SIZE + PYTHON_WINDOW_PADDING];
};

/* The state of a walk. The verifier does not track map memory, so its analysis of loops converges quickly. */
struct python_scratch {
	__u64 sp;
	__u64 innermost_frame, innermost_loop;
	__u64 hash;
	__u64 frame;
	__u64 base_frame; /* the sentinel below the outermost entry frame, or zero */
	__u64 callee;	  /* the last frame read, other than an entry frame */
	__u64 loop;
	__u64 code_address, code_id;   /* of the last frame; cached for recursion */
	__u64 code_units, code_copies; /* its Py_SIZE and co_tlbc, if free-threaded */
	__u64 file_address, file_hash;
	__u64 text_address, text_hash;
	__u32 process;
	__u16 depth;
	__u16 frame_flags_mask; /* clears a frame's entry and owner bytes if the version lacks them */
	enum python_pass pass;
	bool may_be_root; /* of the last frame read */
	bool has_send_failed;
	struct python_stack_record stack;
	struct python_code_record code;	  /* its data is also the buffer for reading single objects */
	struct python_range native_range; /* of the python_native_window */
	struct python_window below, above;
};

/* The epoch in which each stack hash and code id was last sent. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 15);
	__type(key, __u64);
	__type(value, __u32);
} python_sent_epochs SEC(".maps");

/* It has its own section, and so its own map, which all objects that walk stacks share. */
__u64 python_bytes_sent SEC(".data.python");

struct python_walk {
	const struct python_runtime *runtime;
	struct python_scratch *scratch;
};

/* Reads the field at offset in the buffered object. The mask only bounds offset for the verifier. */
#define PYTHON_READ_FIELD(type, scratch, offset)                                                             \
	({                                                                                                   \
		__u64 field_offset = (offset);                                                               \
		barrier_var(field_offset);                                                                   \
		*(type *)((scratch)->code.data + (field_offset & (PYTHON_RECORD_TEXT - sizeof(type))));      \
	})

static __always_inline __u64 python_mix_hash(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

static __always_inline bool python_read_memory(void *buffer, __u64 size, __u64 limit, __u64 address)
{
	barrier_var(size);
	return size <= limit && !python_read_user(buffer, size, address);
}

static __always_inline __u64 python_read_pointer(__u64 address)
{
	__u64 value; /* a failed read zeroes it */
	python_read_user(&value, sizeof(value), address);
	return value;
}

static __always_inline bool python_was_sent(struct python_scratch *scratch, __u64 id)
{
	__u32 *epoch = bpf_map_lookup_elem(&python_sent_epochs, &id);
	return epoch && *epoch == scratch->stack.epoch;
}

static __always_inline void python_mark_sent(struct python_scratch *scratch, __u64 id)
{
	__u32 epoch = scratch->stack.epoch; /* Linux 6.1 rejects a map value inside a function's argument */
	bpf_map_update_elem(&python_sent_epochs, &id, &epoch, BPF_ANY);
}

static __always_inline bool python_send_record(struct python_scratch *scratch, void *record, __u64 size,
					       __u64 limit)
{
	barrier_var(size);
	if (size > limit || python_is_walk_aborted() || bpf_ringbuf_output(&snapshots, record, size, 0)) {
		scratch->has_send_failed = true;
		return false;
	}
	__sync_fetch_and_add(&python_bytes_sent, size);
	return true;
}
