/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Identifies Python code objects, and sends the name, file name and line table of each once. */
#pragma once

#include "python_walk.h"

#define PYTHON_MAX_TEXT (64 << 10) /* bytes per name, file name or line table */

/*
 * bpf_loop callback that reads the next fragment of a text. It sends the fragment if the code object has an
 * id, and otherwise hashes it. Returns 1 to stop on failure.
 */
static long python_read_text_fragment(__u32 index, struct python_walk *walk)
{
	struct python_scratch *scratch = walk->scratch;
	__u64 size = scratch->code.size - scratch->code.offset;
	if (size > PYTHON_RECORD_TEXT)
		size = PYTHON_RECORD_TEXT;

	__builtin_memset(scratch->code.data, 0, PYTHON_RECORD_TEXT);
	if (!python_read_memory(scratch->code.data, size, PYTHON_RECORD_TEXT,
				scratch->text_address + scratch->code.offset))
		return 1;
	if (scratch->code.id) {
		if (!python_send_record(scratch, &scratch->code,
					offsetof(struct python_code_record, data) + size,
					sizeof(scratch->code)))
			return 1;
	} else {
		/* Four lanes, so that the multiplications overlap. */
		__u64 *words = (__u64 *)scratch->code.data, a = scratch->text_hash, b = 1, c = 2, d = 3;
#pragma unroll
		for (int i = 0; i < PYTHON_RECORD_TEXT / 8 && i * 8 < size; i += 4) {
			a = python_mix_hash(a, words[i]);
			b = python_mix_hash(b, words[i + 1]);
			c = python_mix_hash(c, words[i + 2]);
			d = python_mix_hash(d, words[i + 3]);
		}
		scratch->text_hash =
			python_mix_hash(python_mix_hash(python_mix_hash(python_mix_hash(0, a), b), c), d);
	}
	scratch->code.offset += size;
	return 0;
}

/*
 * Hashes or sends object, which is a str, or a bytes object if text is PYTHON_LINES. Returns true on success.
 * It is a global function so that the verifier checks it only once.
 */
__noinline int python_read_text(const struct python_runtime *runtime, struct python_scratch *scratch,
				__u64 object, enum python_text text)
{
	struct {
		__u64 length;
		__u64 hash;
		__u16 state; /* in a bytes object, the data starts here */
	} header = {};
	if (!runtime || !scratch)
		return false;
	__u64 body = object + 16 + runtime->layout.header_growth;
	if (python_read_user(&header, 18, body))
		return false;

	scratch->code.text = text;
	scratch->code.width = 1;
	scratch->text_address = body + 16;
	if (text != PYTHON_LINES) {
		const __u32 kind_mask = 7, compact_flag = 8, ascii_flag = 16;
		__u32 state = header.state >> (runtime->layout.unicode_kind_bit & 15);
		scratch->code.width = state & kind_mask;
		scratch->text_address = object + (state & ascii_flag ? runtime->layout.ascii_data
								     : runtime->layout.unicode_data);
		if (!(state & compact_flag)) /* a subclass instance stores a pointer to its data */
			scratch->text_address = python_read_pointer(object + runtime->layout.unicode_data);
	}
	__u64 size = header.length * scratch->code.width;
	scratch->code.size = MIN(size, PYTHON_MAX_TEXT);
	scratch->code.offset = 0;
	scratch->text_hash = python_mix_hash(scratch->code.width, size);

	struct python_walk walk = {runtime, scratch};
	__u32 fragment_count = (scratch->code.size + PYTHON_RECORD_TEXT - 1) / PYTHON_RECORD_TEXT;
	bpf_loop(fragment_count ?: 1, python_read_text_fragment, &walk, 0);
	return scratch->code.offset == scratch->code.size && !scratch->has_send_failed;
}

/*
 * Returns true if type is PyCode_Type. An executable that links libpython may have a copy relocation of it,
 * which has the same tp_name pointer.
 */
static __always_inline bool python_is_code(const struct python_runtime *runtime, __u64 type)
{
	const __u64 tp_name_offset = 24 + runtime->layout.header_growth;
	return type == runtime->code_type || python_read_pointer(type + tp_name_offset) ==
						     python_read_pointer(runtime->code_type + tp_name_offset);
}

/*
 * Returns the id of the code object at address, or zero if it is unreadable. In the PYTHON_SEND pass, it also
 * sends the code object unless that was done in this epoch.
 *
 * The address is not a unique id: exec() in a loop reuses the addresses of code objects and of their names.
 * From 3.12, co_version distinguishes them. Before 3.12, only the content of their texts does.
 */
__noinline __u64 python_identify_code(const struct python_runtime *runtime, struct python_scratch *scratch,
				      __u64 address)
{
	if (!runtime || !scratch)
		return 0;
	const struct python_layout *layout = &runtime->layout;
	if (!python_read_memory(scratch->code.data, layout->code_instructions ?: layout->code_lines + 8,
				PYTHON_RECORD_TEXT, address) ||
	    !python_is_code(runtime, PYTHON_READ_FIELD(__u64, scratch, 8 + layout->header_growth)))
		return 0;
	__u64 name = PYTHON_READ_FIELD(__u64, scratch, layout->code_name);
	__u64 file = PYTHON_READ_FIELD(__u64, scratch, layout->code_file);
	__u64 lines = PYTHON_READ_FIELD(__u64, scratch, layout->code_lines);
	__u32 serial = layout->code_serial ? PYTHON_READ_FIELD(__u32, scratch, layout->code_serial) : 0;
	scratch->code.first_line = PYTHON_READ_FIELD(__s32, scratch, layout->code_first_line);
	scratch->code.first_traceable =
		layout->code_first_traceable ? PYTHON_READ_FIELD(__s32, scratch, layout->code_first_traceable)
					     : 0;
	if (layout->code_bytecode_copies) {
		scratch->code_units = PYTHON_READ_FIELD(__u64, scratch, 16 + layout->header_growth);
		scratch->code_copies = PYTHON_READ_FIELD(__u64, scratch, layout->code_bytecode_copies);
	}

	__u64 id = python_mix_hash(scratch->process, (__u64)scratch->code.first_line << 32);
	scratch->code.id = 0;
	if (serial) {
		id = python_mix_hash(python_mix_hash(python_mix_hash(id, serial), address), file);
	} else {
		if (file != scratch->file_address) {
			if (!python_read_text(runtime, scratch, file, PYTHON_FILE))
				return 0;
			scratch->file_address = file;
			scratch->file_hash = scratch->text_hash;
		}
		if (!python_read_text(runtime, scratch, name, PYTHON_NAME))
			return 0;
		id = python_mix_hash(python_mix_hash(id, scratch->file_hash), scratch->text_hash);
		if (!python_read_text(runtime, scratch, lines, PYTHON_LINES))
			return 0;
		id = python_mix_hash(python_mix_hash(id, scratch->text_hash), scratch->code.first_traceable);
	}

	if (scratch->pass == PYTHON_SEND && !python_was_sent(scratch, id)) {
		scratch->code.id = id;
		if (!python_read_text(runtime, scratch, name, PYTHON_NAME) ||
		    !python_read_text(runtime, scratch, file, PYTHON_FILE) ||
		    !python_read_text(runtime, scratch, lines, PYTHON_LINES))
			return 0;
		python_mark_sent(scratch, id);
	}
	return id;
}
