/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Batch calls. The entry sums the elements. The exit, which knows how many were enqueued, sends a record for
 * each before the call's own, so that an element that does not fit in the ring is lost like any other copy.
 */
#pragma once

#include "thread.h"

/* The signal of a submission that has agents but no signal. It is unreadable, and so is never polled. */
#define NO_SIGNAL 1

/* The signals of later operations are not read, so their completion is not tracked. */
#define MAX_POLLED_OPERATIONS 64

/* The hipError_t with which a loop fails before it stores the failed index. */
#define HIP_ERROR_NOT_INITIALIZED 3
#define HIP_ERROR_NO_DEVICE 100
#define HIP_ERROR_INVALID_HANDLE 400

struct open_batch {
	struct batch_reader reader;
	__u64 bytes;
	bool is_complete;	    /* the last pass over the elements reached their end */
	bool is_unsupported;	    /* see batch_layout */
	__u64 initial_failed_index; /* what the output held at entry */
	__u64 dependency;
	struct signal_state signals[MAX_POLLED_OPERATIONS]; /* at entry */
	struct open_call element;
};

/* Only HIP and HSA have batch calls. Recent kernels cannot allocate task storage of more than 8 KiB. */
#define BATCH_LIBRARY_COUNT 2

struct open_batches {
	struct open_batch by_library[BATCH_LIBRARY_COUNT];
};

/* Only a thread that makes a batch call gets this storage. */
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct open_batches);
} batches SEC(".maps");

struct batch_pass {
	struct open_batch *batch;
	struct thread_scratch *scratch;
};

/* Returns the state of the current thread's batch call into library, or NULL if it cannot be allocated. */
static __always_inline struct open_batch *get_open_batch(__u64 library)
{
	struct open_batches *storage = get_task_storage(&batches);
	__u64 index = library - LIBRARY_HIP;

	barrier_var(index); /* or the compiler checks the bound on another register than the index */
	if (!storage || index >= BATCH_LIBRARY_COUNT)
		return NULL;
	barrier_var(storage); /* or the compiler adds to the pointer before it is checked */
	return &storage->by_library[index];
}

/* Returns the saved state of the current operation's signal, or NULL if it has no slot. */
static __always_inline struct signal_state *get_signal_slot(struct open_batch *batch)
{
	__u64 index = batch->reader.cursor.next_index - 1;

	barrier_var(index);
	return index < MAX_POLLED_OPERATIONS ? &batch->signals[index] : NULL;
}

__noinline int add_element_size(struct open_batch *batch)
{
	if (!batch)
		return 0;

	const struct batch_cursor *cursor = &batch->reader.cursor;
	struct signal_state *state = get_signal_slot(batch);

	batch->bytes += cursor->copy.bytes;
	if (cursor->starts_operation && state) {
		struct thread_scratch *scratch = get_task_storage(&thread_scratch);

		*state = (struct signal_state){};
		if (scratch && cursor->operation.signal)
			read_signal(&scratch->agents, cursor->operation.signal, state);
	}
	return 0;
}

static long sum_next_element(__u32 iteration, struct batch_pass *pass)
{
	int step = read_batch_element(&pass->batch->reader);

	if (step == STEP_ELEMENT)
		add_element_size(pass->batch);
	pass->batch->is_complete = step == STEP_END;
	return step >= STEP_END;
}

__noinline int read_batch_arguments(const struct site *site, const struct registers *registers,
				    struct open_batch *batch)
{
	if (!site || !registers || !batch)
		return 0;

	const struct batch_layout *layout = &site->batch;
	struct batch_arguments *arguments = &batch->reader.arguments;

	__builtin_memcpy(&arguments->copy, &site->copy, sizeof(site->copy));
	arguments->layout = *layout;
	arguments->registers = *registers;
	arguments->count = evaluate_operand(&layout->count, registers);
	arguments->operations = evaluate_operand(&site->copy.src.pointer, registers);
	arguments->attributes = evaluate_operand(&layout->attributes, registers);
	arguments->attribute_indexes = evaluate_operand(&layout->attribute_indexes, registers);
	arguments->attribute_count = evaluate_operand(&layout->attribute_count, registers);
	arguments->swap_sizes = evaluate_operand(&layout->swap_sizes, registers);
	batch->is_unsupported = evaluate_operand(&layout->unsupported, registers);
	batch->initial_failed_index = read_memory(evaluate_operand(&site->output, registers), false);

	__u64 dependency_count = evaluate_operand(&site->submission.dependency_count, registers);
	__u64 dependencies = evaluate_operand(&site->submission.dependencies, registers);

	batch->dependency = 0;
	if (dependency_count)
		bpf_probe_read_user(&batch->dependency, 8, (__u64 *)dependencies + dependency_count - 1);
	return 0;
}

/* Saves the arguments of a batch call for its exit. Returns the sum of its elements' sizes, or UNREADABLE. */
__noinline __u64 begin_batch(const struct site *site, const struct registers *registers)
{
	struct open_batch *batch = site ? get_open_batch(site->library) : NULL;
	struct batch_pass pass = {batch};

	if (!batch)
		return UNREADABLE;
	read_batch_arguments(site, registers, batch);
	if (batch->reader.arguments.count > MAX_BATCH_ELEMENTS)
		return UNREADABLE;
	rewind_batch(&batch->reader);
	batch->bytes = 0;
	bpf_loop(MAX_BATCH_ELEMENTS + 1, sum_next_element, &pass, 0);
	return batch->is_complete ? batch->bytes : UNREADABLE;
}

/* Fills in what HSA was given for the current element. Only the first of an operation has its signal. */
__noinline int describe_element_submission(struct open_batch *batch, struct agent_cache *agents)
{
	if (!batch || !agents)
		return 0;

	const struct batch_cursor *cursor = &batch->reader.cursor;
	const struct signal_state *state = get_signal_slot(batch);
	struct submission *submission = &batch->element.record.copy.submission;

	batch->element.record.copy.operation_index = cursor->next_index - 1;
	*submission = (struct submission){.signal = NO_SIGNAL};
	find_agent(agents, 0, cursor->src_agent, &submission->src_agent);
	find_agent(agents, 1, cursor->dst_agent, &submission->dst_agent);
	if (cursor->starts_operation) {
		submission->signal = cursor->operation.signal;
		set_dependency(agents, batch->dependency, submission);
		if (state)
			submission->state = *state;
	}
	return 0;
}

__noinline int locate_element_endpoint(struct mapping_cache *mappings, struct endpoint *endpoint)
{
	if (endpoint)
		locate_endpoint(mappings, endpoint);
	return 0;
}

static long send_next_element(__u32 iteration, struct batch_pass *pass)
{
	struct open_batch *batch = pass->batch;
	struct thread_scratch *scratch = pass->scratch;
	struct copy_payload *copy = &batch->element.record.copy;
	int step = read_batch_element(&batch->reader);

	batch->is_complete = step == STEP_END;
	if (step != STEP_ELEMENT)
		return step >= STEP_END;
	copy->src = batch->reader.cursor.copy.src;
	copy->dst = batch->reader.cursor.copy.dst;
	copy->bytes = batch->reader.cursor.copy.bytes;
	locate_element_endpoint(&scratch->mappings, &copy->src);
	locate_element_endpoint(&scratch->mappings, &copy->dst);
	if (batch->reader.arguments.layout.format == BATCH_FORMAT_OPERATIONS)
		describe_element_submission(batch, &scratch->agents);
	send_call_out_of_line(&batch->element);
	return 0;
}

/* Returns how many list elements a failed call enqueued. An output that it did not store may be stale. */
static __always_inline __u64 count_enqueued_elements(const struct open_batch *batch,
						     const struct open_call *call)
{
	const struct batch_arguments *arguments = &batch->reader.arguments;
	__u64 failed_index = read_memory(call->output, false);
	__s32 status = call->record.status;

	if (!arguments->layout.is_loop || batch->is_unsupported || failed_index >= arguments->count)
		return 0;
	for (int i = 0; i < REGISTER_COUNT; i++) /* HIP rejects a null list before it stores the index */
		if (arguments->layout.list_registers >> i & 1 && !arguments->registers.value[i])
			return 0;
	if (failed_index == batch->initial_failed_index &&
	    (status == HIP_ERROR_NOT_INITIALIZED || status == HIP_ERROR_NO_DEVICE ||
	     status == HIP_ERROR_INVALID_HANDLE))
		return 0;
	return failed_index;
}

/* Sends each element that the returning call enqueued. If some are unknown, so are the call's bytes. */
__noinline int send_batch_elements(struct open_call *call, enum library library)
{
	struct open_batch *batch = get_open_batch(library);
	struct thread_scratch *scratch = get_task_storage(&thread_scratch);
	struct batch_pass pass = {batch, scratch};

	if (!call)
		return 0;

	struct call_record *record = &call->record;

	record->copy.has_unsent_elements = true;
	if (!batch || !scratch) {
		record->copy.bytes = UNREADABLE;
		return 0;
	}
	if (record->status)
		batch->reader.arguments.count = count_enqueued_elements(batch, call);
	else if (record->copy.bytes == UNREADABLE)
		return 0;

	struct call_record *element = &batch->element.record;

	*element = *record;
	element->copy.batch_role = BATCH_ROLE_ELEMENT;
	element->status = 0;
	element->is_counted_copy = record->is_counted_copy || library == LIBRARY_HIP;
	element->copy.is_wrapped = element->copy.has_unsent_elements = false;
	if (is_linear_loop(&batch->reader.arguments))
		element->copy.declared_kind = HIP_MEMCPY_DEFAULT;
	batch->element.records_until_query = 0;
	rewind_batch(&batch->reader);
	batch->is_complete = false;
	if (batch->reader.arguments.count <= MAX_BATCH_ELEMENTS)
		bpf_loop(MAX_BATCH_ELEMENTS + 1, send_next_element, &pass, 0);
	record->copy.has_unsent_elements = !batch->is_complete;
	if (!batch->is_complete)
		record->copy.bytes = UNREADABLE;
	return 0;
}
