/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The types shared with package cpython: the structure layouts that BPF reads, and the records it sends. */
#pragma once

#include "maps.h"

#define PYTHON_RECORD_FRAMES 32
#define PYTHON_RECORD_TEXT 256

/* Byte offsets in CPython's structures. Where noted, zero means that the version lacks the field. */
struct python_layout {
	__u16 key; /* _PyRuntime's autoTSSkey; zero from 3.15, which has a thread-local variable instead */
	__u8 minor;
	__u8 header_growth; /* bytes by which PyObject exceeds 16; not zero if free-threaded */
	__u8 thread_id;
	__u8 thread_base_frame; /* from 3.15: the sentinel that ends the chain of frames */
	__u8 thread_frame;	/* zero if the innermost CFrame holds the frame pointer */
	__u8 thread_loop; /* the CFrame, which an interpreter loop keeps on the C stack; zero from 3.13 */
	__u8 loop_frame;
	__u8 loop_previous; /* zero from 3.12, where loops push entry frames instead */
	__u8 frame_previous;
	__u8 frame_code;
	__u8 frame_instruction;
	__u8 frame_entry;	   /* 3.11 only: the first frame of a loop. In 3.10 each has its own. */
	__u8 frame_owner;	   /* or zero */
	__u8 frame_bytecode_index; /* tlbc_index, or zero unless free-threaded */
	__u8 code_name;
	__u8 code_file;
	__u8 code_lines;
	__u8 code_first_line;
	__u8 code_serial;	   /* co_version, or zero */
	__u8 code_first_traceable; /* or zero */
	__u8 code_instructions;	   /* or zero: frames hold an index instead of a pointer */
	__u8 code_bytecode_copies; /* co_tlbc, or zero unless free-threaded */
	__u8 unicode_kind_bit;	   /* position of the kind within a str's state; compact and ascii follow */
	__u8 ascii_data;
	__u8 unicode_data;
};

/*
 * The location of a thread-local variable. At most one of the two GOT slots is set. With neither,
 * displacement is relative to the thread pointer (the local-exec model).
 */
struct python_tls {
	__u64 index_slot;  /* address of the tls_index that __tls_get_addr takes */
	__u64 offset_slot; /* address of an initial-exec offset, or of a TLS descriptor's argument */
	__s64 displacement;
};

struct python_runtime {
	__u64 address; /* of _PyRuntime, or zero without Python */
	__u64 code_type;
	/*
	 * Optional. If nonzero, it must change whenever the process frees a code object. A stack's code
	 * objects are then read once per generation instead of on every call.
	 */
	__u64 generation;
	struct python_tls thread_state; /* used if layout.key is zero */
	struct python_layout layout;
};

enum python_end : __u8 {
	PYTHON_MORE, /* frames follow in another record */
	PYTHON_ROOT,
	PYTHON_TOO_DEEP,
	PYTHON_UNREADABLE,
};

enum python_text : __u8 {
	PYTHON_NAME,
	PYTHON_FILE,
	PYTHON_LINES,
};

struct python_frame {
	__u64 code;	   /* zero for an entry frame, whose loop applies to the preceding frames */
	__s32 instruction; /* in code units */
	__u32 loop;	   /* offset from the innermost SP to an address in the loop's C frame, or zero */
};

/* Consecutive frames of a stack, innermost first. Only count elements of frames are sent. */
struct python_stack_record {
	struct record_header header;
	__u64 hash;
	__u32 epoch;
	__u16 first; /* index of frames[0] in the stack */
	__u8 count;
	enum python_end end;
	struct python_frame frames[PYTHON_RECORD_FRAMES];
};

/*
 * A fragment of a code object's name, file name or line table. Fragments are sent in order, before any stack
 * that references the code object.
 */
struct python_code_record {
	struct record_header header;
	__u64 id;
	__u32 epoch;
	__s32 first_line;
	__s32 first_traceable;
	__u32 offset; /* of data within the text */
	__u32 size;   /* of the whole text */
	enum python_text text;
	__u8 width; /* bytes per character */
	__u8 minor;
	__u8 data[PYTHON_RECORD_TEXT] __attribute__((aligned(8)));
};
