/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The exit handler: finds the open call that an exit ends, and sends its record. */
#pragma once

#include "payload.h"

/* Returns true if the function of call returns through the exit site. */
static __always_inline bool is_exit_of(const struct site *site, const struct open_call *call)
{
	__u32 function = call->record.function % MAX_FUNCTIONS;

	return site->functions[function / 8] >> function % 8 & 1;
}

/* Returns true if the exit site, at ip, ends call. sp is the value of the site's frame operand. */
static __always_inline bool is_end_of(const struct site *site, const struct open_call *call, __u64 ip,
				      __u64 sp)
{
	/* An exit in a callee adds its stub's frame size to sp, and a wrapper's frame can have the same size.
	 */
	if (sp == call->entry.sp)
		return !site->stub_frame_size || is_exit_of(site, call);
	if (sp > call->entry.sp || !is_exit_of(site, call))
		return false;

	/* Below a profiler's wrapper, the implementation returns to an address outside its library. */
	__u64 return_address = read_memory(sp - site->stub_frame_size, false);

	return return_address != UNREADABLE && !is_in_site_library(site, ip, return_address) &&
	       read_memory(call->entry.sp, false) == call->entry.return_address;
}

/* Returns CF, PF, ZF, SF and OF, which are bits 0, 2, 6, 7 and 11 of flags, as a truth table's index. */
static __always_inline __u32 pack_flags(__u64 flags)
{
	return (flags & 1) | (flags >> 1 & 2) | (flags >> 4 & 12) | (flags >> 7 & 16);
}

/*
 * Handles a hit of the exit site. Functions can share an exit, and untraced calls can reach it, so only the
 * stack pointer identifies the call that ends.
 */
static __always_inline void handle_exit(const struct site *site, const struct pt_regs *regs)
{
	__u64 now = bpf_ktime_get_boot_ns();
	__u32 key = bpf_get_current_task_btf()->pid;
	struct thread *thread = bpf_map_lookup_elem(&threads, &key);
	__u64 library = site->library;

	barrier_var(library); /* or the compiler checks the bound on another register than the index */
	if (!thread || library >= LIBRARY_COUNT || site->skip_if >> pack_flags(regs->flags) & 1)
		return;
	save_registers(&thread->registers, regs);

	__u64 sp = read_operand(&site->frame, &thread->registers);
	struct open_call *call = &thread->calls[library];
	struct call_record *record = &call->record;

	if (!is_end_of(site, call, regs->ip, sp))
		return;
	close_calls(thread, library + 1);
	record->end = now;
	record->status = read_operand(&site->status, &thread->registers);
	if (record->payload_kind == PAYLOAD_COPY)
		read_copy_results(thread, call, library);
	else if (record->payload_kind == PAYLOAD_MEMORY)
		read_memory_results(thread, call);
	else if (record->payload_kind == PAYLOAD_COLLECTIVE && call->flags & SITE_OUTPUT_HANDLE)
		read_created_communicators(call);
	send_call(call);
}
