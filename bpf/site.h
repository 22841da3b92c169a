/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The description of each uprobe. User space computes it, so no function is known here by name. */
#pragma once

#include "batch_reader.h"

#define MAX_FUNCTIONS 512

/* The traced libraries, in call order: a function calls only into its own library or a later one. */
enum __attribute__((packed)) library {
	LIBRARY_RCCL,
	LIBRARY_HIP,
	LIBRARY_HSA,
	LIBRARY_ROCTX, /* any library may call it, and it calls none */
	LIBRARY_COUNT,
};

/* A site is a function's entry unless it has one of the first two flags. */
enum __attribute__((packed)) site_flags {
	SITE_EXIT = 1 << 0,
	SITE_PYTHON_FREE = 1 << 1, /* CPython frees a code object */

	SITE_FORWARDS = 1 << 2,	   /* the function may tail-call another entry */
	SITE_BEHIND_STUB = 1 << 3, /* not an export, so the library's own calls reach it too */

	SITE_NO_STACK = 1 << 4,	  /* the call is not reported, so it needs no stack trace */
	SITE_ENTRY_ONLY = 1 << 5, /* the function has no exit probe */
	SITE_REQUIRES_EVENT =
		1 << 6,	    /* a call whose events are null, as in most kernel launches, is dropped */
	SITE_COPY = 1 << 7, /* the call can be a counted copy */
	SITE_COUNTS_CHILDREN = 1 << 8, /* a graph launch: the copies nested in it are counted */
	SITE_BATCH_COPY = 1 << 9,      /* output receives the index of a failed element */
	SITE_FILE_COPY = 1 << 10,      /* output receives the number of bytes copied */
	SITE_OUTPUT_ADDRESS = 1 << 11, /* output receives the address of an allocation */
	SITE_OUTPUT_HANDLE = 1 << 12,  /* output receives the handle of an allocation, or communicators */
	SITE_SUBMISSION = 1 << 13,     /* an asynchronous HSA copy whose exit probes are optional */
};

struct memory_layout {
	struct operand address, size, handle, location, agent;
};

struct site {
	enum site_flags flags;
	struct operand frame; /* the SP at the function's first instruction */
	__u32 library_offset; /* of this site, from the library's lowest address */
	__u32 library_size;

	/* For an exit. */
	struct operand status;
	__u32 skip_if; /* a truth table over the flags: when a conditional jump does not lead to the return */
	/* A bit for each function whose implementation returns through this exit. */
	__u8 functions[MAX_FUNCTIONS / 8];
	__u32 stub_frame_size; /* frame minus the SP at the implementation's first instruction */

	/* For an entry. */
	__u16 function;
	__u8 hip_major;
	enum library library;
	enum call_kind call_kind;
	__s32 slot_offset; /* with SITE_BEHIND_STUB: of the dispatch table slot, relative to this site */
	struct operand stream;
	struct operand output; /* a pointer through which the function returns a result */

	/* Where an entry finds the arguments for its payload. */
	enum payload_kind payload_kind;
	struct copy_layout copy;
	struct batch_layout batch;
	struct submission_layout submission;
	struct operand declared_kind;
	struct operand events[2];
	struct memory_layout memory;
	struct range_layout range;
	struct doorbell_layout doorbell;
	struct collective_layout collective;
};

/* Returns true if address is in the library of site, whose instruction is at ip. */
static __always_inline bool is_in_site_library(const struct site *site, __u64 ip, __u64 address)
{
	return address - (ip - site->library_offset) < site->library_size;
}

/* Indexed by the low 32 bits of a uprobe's cookie. The high 32 bits identify its link. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, struct site);
} sites SEC(".maps");
