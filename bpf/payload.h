/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads each kind of payload from a call's arguments at its entry, and from its results at its exit. */
#pragma once

#include "batch.h"

/* Returns true if address is in one of the HIP libraries of runtimes, which may be NULL. */
static __always_inline bool is_in_hip(const struct runtimes *runtimes, __u64 address)
{
	for (int i = 0; runtimes && i < MAX_HIP_LIBRARIES; i++)
		if (address - runtimes->hip[i].start < runtimes->hip[i].size)
			return true;
	return false;
}

/*
 * Returns true if entry, at the inner entry site, may have come through a wrapper: the site's dispatch table
 * slot points outside its library. A caller that was once seen with no wrapper is none itself, so scratch,
 * which may be NULL, saves the read of the slot for the latest such caller.
 */
static __always_inline bool is_wrapped_entry(const struct site *site, const struct entry *entry,
					     struct thread_scratch *scratch)
{
	if (scratch && scratch->direct_caller == entry->return_address)
		return false;
	if (!is_in_site_library(site, entry->ip, read_memory(entry->ip + site->slot_offset, false)))
		return true;
	if (scratch)
		scratch->direct_caller = entry->return_address;
	return false;
}

/*
 * Returns true if call, nested in parent or NULL, is included in the copy totals. Each copy counts once: at
 * the outermost call or, since a graph launch has no size, at the call nested in the launch.
 */
static __always_inline bool is_counted_copy(const struct site *site, const struct open_call *call,
					    const struct open_call *parent)
{
	const struct copy_payload *copy = &call->record.copy;

	if (!(site->flags & SITE_COPY) || copy->bytes == UNREADABLE)
		return false;
	if (parent)
		return parent->flags & SITE_COUNTS_CHILDREN;
	/* hipFile calls HSA through a function of HIP's that is not exported. */
	if (site->flags & SITE_FILE_COPY)
		return true;
	/* HIP uploads its own kernels, and with AMD_DIRECT_DISPATCH=0 a worker thread repeats each copy. */
	if (site->library == LIBRARY_HSA)
		return !is_in_hip(find_runtimes(call->record.header.process), call->entry.return_address);
	/* HIP skips a linear copy of kind hipMemcpyDefault onto itself. */
	return !(copy->declared_kind == HIP_MEMCPY_DEFAULT && copy->src.address == copy->dst.address &&
		 site->copy.factors[1].kind == OPERAND_ABSENT);
}

/* Saves a lookup for each endpoint of copy that has the same address in parent. */
static __always_inline void inherit_mappings(struct copy_payload *copy, const struct copy_payload *parent)
{
	if (copy->src.address == parent->src.address)
		copy->src.mapping = parent->src.mapping;
	if (copy->dst.address == parent->dst.address)
		copy->dst.mapping = parent->dst.mapping;
}

/* Fills in the copy payload of call, and decides whether it counts. parent and scratch may be NULL. */
static __always_inline void read_copy_arguments(const struct site *site, const struct registers *registers,
						struct open_call *call, const struct open_call *parent,
						struct thread_scratch *scratch)
{
	struct call_record *record = &call->record;
	struct copy_payload *copy = &record->copy;
	struct mapping_cache *mappings = get_mapping_cache(scratch);

	if (scratch && site->submission.signal.kind != OPERAND_ABSENT)
		read_submission(&site->submission, &scratch->walk, &scratch->agents, &copy->submission);
	copy->declared_kind = read_operand(&site->declared_kind, registers);
	copy->batch_role = site->flags & SITE_BATCH_COPY ? BATCH_ROLE_CALL : BATCH_ROLE_NONE;
	if (site->batch.format == BATCH_FORMAT_NONE)
		read_single_copy(&site->copy, registers, copy);
	else
		copy->bytes = begin_batch(site, registers);
	if (parent && parent->record.payload_kind == PAYLOAD_COPY)
		inherit_mappings(copy, &parent->record.copy);
	record->is_counted_copy = is_counted_copy(site, call, parent);
	copy->is_wrapped = record->is_counted_copy && !parent &&
			   (site->flags & (SITE_BEHIND_STUB | SITE_FILE_COPY)) == SITE_BEHIND_STUB &&
			   is_wrapped_entry(site, &call->entry, scratch);
	if (record->is_counted_copy || copy->submission.signal) {
		locate_endpoint(mappings, &copy->src);
		locate_endpoint(mappings, &copy->dst);
	}
}

static __always_inline void read_event_arguments(const struct site *site, const struct registers *registers,
						 struct event_payload *event)
{
	event->handles[0] = evaluate_operand(&site->events[0], registers);
	event->handles[1] = evaluate_operand(&site->events[1], registers);
}

__noinline int read_memory_arguments(const struct memory_layout *layout, const struct registers *registers,
				     struct memory_payload *memory, struct mapping_cache *mappings)
{
	if (!layout || !registers || !memory)
		return 0;
	memory->start.address = read_operand(&layout->address, registers);
	memory->size = read_operand(&layout->size, registers);
	memory->handle = read_operand(&layout->handle, registers);
	memory->location = read_operand(&layout->location, registers);
	if (layout->agent.kind != OPERAND_ABSENT)
		read_agent(read_operand(&layout->agent, registers), &memory->agent);
	locate_endpoint(mappings, &memory->start);
	memory->allocation_loss_count = lost.calls_by_kind[CALL_ALLOCATION];
	return 0;
}

/*
 * Sets is_complete in the record of a returning HIP call if the signal of its last HSA call, child, has
 * completed. A function's name does not indicate whether it waits for its copy.
 */
__noinline int check_last_signal(struct call_record *record, const struct open_call *child)
{
	/* HIP zeroes the signal of a call that failed. */
	if (!record || !child || !child->record.end || child->record.status)
		return 0;

	const struct submission *submission = &child->record.copy.submission;
	struct signal_state state = {};

	if (submission->state.value < 1 || read_host_signal(submission->signal, &state) || state.value > 0)
		return 0;

	record->end = bpf_ktime_get_boot_ns(); /* again, since it must not precede the read of the signal */
	record->copy.is_complete = true;
	if (state.end_ticks == submission->state.end_ticks)
		return 0;
	/* With no profiler in between, the signal is HIP's own, which no kernel can have reused yet. */
	if (state.shared_ticks && submission->state.shared_ticks &&
	    is_in_hip(find_runtimes(record->header.process), child->entry.return_address))
		state.shared_ticks = false;
	record->copy.submission.state = state;
	return 0;
}

/* Completes the copy payload of call, the returning call of thread into library. */
static __always_inline void read_copy_results(struct thread *thread, struct open_call *call,
					      enum library library)
{
	struct call_record *record = &call->record;
	const struct open_call *hsa_call = &thread->calls[LIBRARY_HSA];

	if (call->flags & SITE_FILE_COPY && !record->status) {
		record->copy.bytes = read_memory(call->output, false);
		record->is_counted_copy &= record->copy.bytes != UNREADABLE;
	}
	if (call->flags & SITE_BATCH_COPY) {
		send_batch_elements(call, library);
	} else if (record->is_counted_copy) {
		locate_endpoint(NULL, &record->copy.src);
		locate_endpoint(NULL, &record->copy.dst);
		if (hsa_call->record.parent_start == record->start)
			check_last_signal(record, hsa_call);
	}
}

/* Completes the memory payload of the returning call with the allocation that it made, if any. */
static __always_inline void read_memory_results(const struct thread *thread, struct open_call *call)
{
	struct memory_payload *memory = &call->record.memory;

	if (call->flags & SITE_OUTPUT_HANDLE)
		bpf_probe_read_user(&memory->handle, sizeof(memory->handle), (void *)call->output);
	if (call->flags & SITE_OUTPUT_ADDRESS) {
		bpf_probe_read_user(&memory->start.address, sizeof(memory->start.address),
				    (void *)call->output);
		locate_endpoint(get_mapping_cache(get_thread_scratch(&thread->process.value)),
				&memory->start);
	}
}

#define MAX_CREATED_COMMUNICATORS 128

/*
 * Sets the payload of the returning call to the first communicator that it created, and sends a copy of its
 * record for each further one.
 */
__noinline int read_created_communicators(struct open_call *call)
{
	if (!call)
		return 0;

	struct collective_payload *collective = &call->record.collective;

	for (__u64 i = 1;
	     i < MAX_CREATED_COMMUNICATORS && i < collective->element_count && !call->record.status; i++) {
		collective->communicator = read_memory(call->output + i * sizeof(__u64), false);
		send_call_out_of_line(call);
	}
	collective->communicator = read_memory(call->output, false);
	return 0;
}
