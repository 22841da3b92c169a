/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The arguments of a ROCTx call. The library does not keep the text, so it is copied at the entry. */
#pragma once

#include "operand.h"

#define MAX_RANGE_TEXT_LENGTH 128

struct range_layout {
	struct operand text, id;
};

struct range_payload {
	/* The address of a text that could not be read, such as a literal whose page is not resident, or 0.
	 */
	__u64 unread_text_address;
	__u32 library_page; /* identifies the library, since each has its own nesting levels and ids */
	__u32 id;	    /* the low bits of the roctx_range_id_t argument */
	char text[MAX_RANGE_TEXT_LENGTH + 4]; /* with space for the rest of a UTF-8 character, and a NUL */
};

/* Fills in the zeroed range, for a call into the library whose lowest address is library_address. */
__noinline int read_range_arguments(const struct range_layout *layout, const struct registers *registers,
				    __u64 library_address, struct range_payload *range)
{
	if (!layout || !range)
		return 0;

	__u64 text_address = evaluate_operand(&layout->text, registers);

	range->library_page = library_address >> 12;
	range->id = evaluate_operand(&layout->id, registers);
	if (text_address &&
	    bpf_probe_read_user_str(range->text, sizeof(range->text), (void *)text_address) < 0)
		range->unread_text_address = text_address;
	return 0;
}
