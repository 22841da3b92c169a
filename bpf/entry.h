/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The entry handler: decides whether an entry begins a call, and pushes that call on the thread's stack. */
#pragma once

#include "payload.h"

/* A kernel launch without events needs no record, but user space needs their rate to detach the probe. */
#define EVENTLESS_LAUNCHES_PER_RECORD 32

/*
 * A call whose probes are detached stays open. A later hit on its entry, through a new link, begins a new
 * call. This must be below minGap in package budget.
 */
#define MAX_SECOND_LINK_DELAY_NS 200000000

/*
 * Returns true if entry continues call, the open call into the same library: it is a call within that
 * library, a tail call, or a second link on one instruction. The same link again begins a new call.
 */
static __always_inline bool is_continuation(const struct entry *entry, const struct open_call *call)
{
	if (entry->sp != call->entry.sp)
		return entry->sp < call->entry.sp && entry->is_internal;
	if (entry->return_address != call->entry.return_address || entry->cookie == call->entry.cookie)
		return false;
	if (entry->ip == call->entry.ip)
		return bpf_ktime_get_boot_ns() - call->record.start < MAX_SECOND_LINK_DELAY_NS;
	return call->flags & SITE_FORWARDS;
}

/*
 * Returns true if entry, of a function with no exit probe, is a second link's hit for the closed call. Each
 * call is matched once, so that the second link takes over if the first is detached.
 */
static __always_inline bool consume_repeated_entry(const struct entry *entry, struct open_call *call)
{
	if (entry->ip != call->entry.ip || entry->cookie == call->entry.cookie)
		return false;
	call->entry.ip = 0;
	return true;
}

/*
 * Returns true if call is open and its frame is still on the stack, above entry. An exception or a longjmp
 * leaves a call open, with its frame below the new one or overwritten.
 */
static __always_inline bool is_active(const struct open_call *call, const struct entry *entry)
{
	return entry->sp < call->entry.sp && read_memory(call->entry.sp, false) == call->entry.return_address;
}

/*
 * Returns true if entry is the implementation of function, reached through a wrapper from the stub that
 * opened call. Both have probes from the attachment of the inner entry until the stub's is removed.
 */
static __always_inline bool is_implementation_of(const struct entry *entry, __u16 function,
						 const struct open_call *call)
{
	return entry->is_behind_stub && !call->entry.is_behind_stub && function == call->record.function &&
	       is_active(call, entry);
}

static __always_inline bool has_open_call(const struct thread *thread)
{
	__u64 sp_bits = 0;

#pragma unroll
	for (int i = 0; i < LIBRARY_COUNT; i++)
		sp_bits |= thread->calls[i].entry.sp;
	return sp_bits;
}

/*
 * Returns the number of bytes to prefetch from sp at the entry site. A nested call needs only its return
 * address and its stack arguments: copying its parent's frames costs more than the read in is_active.
 */
static __always_inline __u64 get_prefetch_size(const struct site *site, const struct stack_walk *walk,
					       __u64 sp, bool is_nested)
{
	const __u64 stack_arguments_size = 64;

	if (is_nested)
		return site->frame.offset + stack_arguments_size;
	return site->flags & SITE_NO_STACK ? 0 : get_initial_read_size(walk, sp);
}

/*
 * Closes the open calls of thread that do not enclose thread->entry, an entry into library, and sets
 * thread->collective_start if a reported RCCL call does. Returns one more than the library of the innermost
 * enclosing call, or 0 if there is none. It is a global function so that the verifier checks its caller once
 * for all results.
 */
__noinline __u32 close_inactive_calls(struct thread *thread, __u32 library)
{
	__u32 depth = 0;

	if (!thread)
		return 0;
#pragma unroll
	for (int i = 0; i < LIBRARY_COUNT - 1; i++) {
		const struct open_call *call = &thread->calls[i];

		if (i >= library || !is_active(call, &thread->entry))
			continue;
		depth = i + 1;
		if (i == LIBRARY_RCCL && !(call->flags & SITE_NO_STACK))
			thread->collective_start = call->record.start;
	}
	close_calls(thread, depth);
	return depth;
}

/* Returns true if call, at site, is part of the implementation of a HIP function. parent may be NULL. */
static __always_inline bool is_made_by_hip(const struct site *site, const struct open_call *call,
					   const struct open_call *parent)
{
	return site->library == LIBRARY_HSA &&
	       (parent || is_in_hip(find_runtimes(call->record.header.process), call->entry.return_address));
}

/*
 * Fills in the zeroed record of call, which is nested in parent unless that is NULL. scratch is NULL if the
 * kernel could not allocate it; the call then has no stack trace. Returns false if the call is not of
 * interest.
 */
static __always_inline bool fill_record(struct thread *thread, const struct site *site,
					struct open_call *call, const struct open_call *parent,
					struct thread_scratch *scratch)
{
	const struct registers *registers = &thread->registers;
	struct call_record *record = &call->record;
	bool needs_stack = !parent && !(site->flags & SITE_NO_STACK);

	record->header = (struct record_header){RECORD_CALL, thread->process.value.id};
	record->thread = thread->identity;
	record->function = site->function;
	record->cpu = bpf_get_smp_processor_id();
	record->call_kind = site->call_kind;
	record->payload_kind = site->payload_kind;
	if (parent) {
		record->parent_start = parent->record.start;
		record->stream = parent->record.stream;
		record->hip_major = parent->record.hip_major;
		record->is_in_batch = parent->flags & SITE_BATCH_COPY;
	} else {
		record->stream = read_operand(&site->stream, registers);
		record->hip_major = site->hip_major;
	}
	if (site->output.kind != OPERAND_ABSENT)
		call->output = evaluate_operand(&site->output, registers);
	if (scratch)
		scratch->walk.view.registers = *registers;

	switch (site->payload_kind) {
	case PAYLOAD_COPY:
		read_copy_arguments(site, registers, call, parent, scratch);
		needs_stack |= record->is_counted_copy;
		break;
	case PAYLOAD_EVENT:
		read_event_arguments(site, registers, &record->event);
		if (site->flags & SITE_REQUIRES_EVENT && !record->event.handles[0] &&
		    !record->event.handles[1] &&
		    ++thread->eventless_launch_count % EVENTLESS_LAUNCHES_PER_RECORD)
			return false;
		break;
	case PAYLOAD_MEMORY:
		read_memory_arguments(&site->memory, registers, &record->memory, get_mapping_cache(scratch));
		if (is_made_by_hip(site, call, parent)) {
			record->call_kind = CALL_OTHER;
			needs_stack = false;
		}
		break;
	case PAYLOAD_RANGE:
		read_range_arguments(&site->range, registers, call->entry.ip - site->library_offset,
				     &record->range);
		break;
	case PAYLOAD_DOORBELL:
		read_doorbell_arguments(&site->doorbell, registers, &record->doorbell);
		/* The dispatches of a graph can precede another packet. */
		needs_stack = record->doorbell.is_dispatch || (record->doorbell.is_doorbell && parent &&
							       parent->flags & SITE_COUNTS_CHILDREN);
		if (!needs_stack)
			return false;
		if (parent) {
			record->call_kind = CALL_OTHER;
			record->doorbell.parent_function = parent->record.function;
		}
		break;
	case PAYLOAD_COLLECTIVE:
		read_collective_arguments(&site->collective, registers, &record->collective);
		record->loss_count = lost.calls; /* for a call that is still open when tracing ends */
		break;
	case PAYLOAD_NONE:
		break;
	}

	if (scratch && needs_stack)
		identify_stacks(&scratch->walk, &thread->process, call->entry.ip, &record->stack);
	return true;
}

/* Handles a hit of the entry site, whose uprobe has the given cookie. */
static __always_inline void handle_entry(const struct site *site, const struct pt_regs *regs, __u64 cookie)
{
	struct thread *thread = get_current_thread();
	__u64 library = site->library;

	barrier_var(library); /* or the compiler checks the bound on another register than the index */
	if (!thread || library >= LIBRARY_COUNT || !refresh_cached_process(&thread->process, thread->pid))
		return;
	save_registers(&thread->registers, regs);

	__u64 sp = thread->registers.value[REGISTER_SP];
	struct thread_scratch *scratch = get_thread_scratch(&thread->process.value);
	struct stack_walk *walk = scratch ? &scratch->walk : NULL;
	struct open_call *call = &thread->calls[library];
	struct entry *entry = &thread->entry;

	*entry = (struct entry){.sp = sp + site->frame.offset,
				.ip = regs->ip,
				.cookie = cookie,
				.is_behind_stub = site->flags & SITE_BEHIND_STUB};
	if (walk)
		begin_walk(walk, sp, get_prefetch_size(site, walk, sp, has_open_call(thread)));
	entry->return_address = read_stack_word(walk, sp, entry->sp);
	entry->is_internal = is_in_site_library(site, entry->ip, entry->return_address);
	/* If a profiler intercepts a queue, HSA itself stores to the doorbell of the real queue. */
	if (entry->is_behind_stub && entry->is_internal && site->payload_kind != PAYLOAD_DOORBELL)
		return;
	/* RCCL builds collectives from its own exports, and ncclGroupEnd can repeat a call that MSCCL
	 * deferred. */
	if (site->library == LIBRARY_RCCL && entry->is_internal)
		return;
	if (is_continuation(entry, call) ||
	    (site->flags & SITE_ENTRY_ONLY && consume_repeated_entry(entry, call)))
		return;
	if (is_implementation_of(entry, site->function, call)) {
		call->entry = *entry;
		return;
	}

	thread->collective_start = 0;

	/* The parent is the innermost active call into an earlier library, except RCCL. */
	__u64 depth = has_open_call(thread) ? close_inactive_calls(thread, library) : 0;
	const struct open_call *parent =
		depth > LIBRARY_RCCL + 1 ? &thread->calls[(depth - 1) % LIBRARY_COUNT] : NULL;

	/* User space does not advance its watermark while an open call has no start time. */
	__builtin_memset(&call->record, 0, sizeof(call->record));
	call->entry = *entry;
	call->flags = site->flags;
	call->record.collective_start = thread->collective_start;
	if (!fill_record(thread, site, call, parent, scratch)) {
		call->entry.sp = 0;
		return;
	}
	/* Last, so that the call's duration excludes this program. */
	call->record.start = bpf_ktime_get_boot_ns();
	if (site->flags & SITE_SUBMISSION && thread->process.lacks_submission_exits &&
	    (parent || !call->record.is_counted_copy)) {
		call->record.copy.is_end_unprobed = true;
		if (!call->record.copy.submission.may_be_rejected)
			call->record.end = call->record.start;
		send_call_out_of_line(call);
	} else if (site->flags & SITE_ENTRY_ONLY) {
		send_call_out_of_line(call);
	}
}
