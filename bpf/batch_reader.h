/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An iterator over the elements of a batch, in HIP's parallel lists or in HSA's array of operations. */
#pragma once

#include "copy_arguments.h"

/* A batch with more elements has an unknown size. This bounds the time in BPF and the use of the ring. */
#define MAX_BATCH_ELEMENTS 16384

/* hipMemcpyFlags, which HIP keeps at the same offset in both of its attribute structures. */
#define HIP_ATTRIBUTE_FLAGS_OFFSET 20
#define HIP_FLAG_SWAP 0x200
#define HIP_FLAG_INDIRECT_SRC 0x400
#define HIP_FLAG_INDIRECT_DST 0x800

enum __attribute__((packed)) batch_format {
	BATCH_FORMAT_NONE,
	BATCH_FORMAT_LISTS,	 /* the copy_layout describes the first element */
	BATCH_FORMAT_OPERATIONS, /* the copy_layout's source points to hsa_amd_memory_copy_op_t */
};

struct batch_layout {
	enum batch_format format;
	/* The function is a loop of ordinary copies, so those before a failed one have been enqueued. */
	bool is_loop;
	__u8 list_stride, attribute_stride;
	__u16 list_registers; /* a mask of the registers that point into the lists */
	struct operand count;
	struct operand attributes, attribute_indexes, attribute_count;
	struct operand swap_sizes;
	struct operand unsupported; /* if it is not 0, a loop fails before it stores the failed index */
};

/* The values of a call's arguments. The callee may overwrite those on the stack, so they are read at entry.
 */
struct batch_arguments {
	struct copy_layout copy;
	struct batch_layout layout;
	struct registers registers;
	__u64 count, operations;
	__u64 attributes, attribute_indexes, attribute_count;
	__u64 swap_sizes;
};

#define HSA_OPERATION_VERSION 1
#define HSA_OPERATION_SIZE 128
#define HSA_RECT_POINTER_SIZE 40

enum hsa_operation_type {
	HSA_OPERATION_LINEAR,
	HSA_OPERATION_BROADCAST,
	HSA_OPERATION_SWAP,
	HSA_OPERATION_INDIRECT_SRC,
	HSA_OPERATION_INDIRECT_DST,
	HSA_OPERATION_INDIRECT_BOTH,
	HSA_OPERATION_RECT,
};

/*
 * The start of an hsa_amd_memory_copy_op_t. If entry_count is not 0, then src, dst_agent, dst and size point
 * to arrays, except that a broadcast has one src and one size.
 */
struct hsa_operation {
	__u16 version, type, entry_count, traffic_class;
	__u64 signal, src, src_agent, dst_agent, dst, size, swap_size;
};

struct batch_cursor {
	struct registers registers; /* stepped along the lists */
	__u64 next_index;	    /* of the list element or the operation */
	__u64 next_attribute;
	__u32 flags; /* the hipMemcpyFlags in effect */
	struct hsa_operation operation;
	__u32 next_entry;
	bool is_reverse_pending; /* the next element is the other half of a swap */

	/* The current element. */
	struct copy_payload copy;
	__u64 src_agent, dst_agent; /* hsa_agent_t, or 0 */
	bool starts_operation;
};

struct batch_reader {
	struct batch_arguments arguments;
	struct batch_cursor cursor;
};

enum batch_step {
	STEP_ELEMENT,
	STEP_EMPTY, /* an element that the runtime skips */
	STEP_END,
	STEP_UNKNOWN, /* unreadable, or of a version or type that is not known */
};

/* Returns true if HIP runs each element as a hipMemcpyAsync of kind hipMemcpyDefault. */
static __always_inline bool is_linear_loop(const struct batch_arguments *arguments)
{
	return arguments->layout.is_loop && arguments->copy.factors[1].kind == OPERAND_ABSENT;
}

static __always_inline __u64 read_array_word(__u64 array, __u64 index)
{
	return read_memory(array + index * 8, false);
}

/* Updates the cursor's flags for the element at next_index. Returns false if they are unreadable. */
static __always_inline bool update_flags(const struct batch_arguments *arguments, struct batch_cursor *cursor)
{
	if (cursor->next_attribute >= arguments->attribute_count)
		return true;

	__u64 first_index = 0;

	if (arguments->attribute_indexes)
		first_index = read_array_word(arguments->attribute_indexes, cursor->next_attribute);
	if (first_index != cursor->next_index)
		return first_index != UNREADABLE;

	__u64 attribute =
		arguments->attributes + cursor->next_attribute++ * arguments->layout.attribute_stride;
	__u64 flags = read_memory(attribute + HIP_ATTRIBUTE_FLAGS_OFFSET, true);

	cursor->flags = flags;
	return flags != UNREADABLE;
}

/* An indirect endpoint is resolved by the GPU when the copy runs, so nothing is known of it. */
static __always_inline void clear_indirect_endpoints(struct batch_cursor *cursor, bool src, bool dst)
{
	if (src)
		cursor->copy.src = (struct endpoint){};
	if (dst)
		cursor->copy.dst = (struct endpoint){};
	if (src || dst)
		cursor->src_agent = cursor->dst_agent = 0;
}

__noinline int read_list_copy(struct batch_reader *reader)
{
	if (reader)
		read_single_copy(&reader->arguments.copy, &reader->cursor.registers, &reader->cursor.copy);
	return 0;
}

__noinline int read_list_element(struct batch_reader *reader)
{
	if (!reader)
		return STEP_UNKNOWN;

	const struct batch_arguments *arguments = &reader->arguments;
	const struct batch_layout *layout = &arguments->layout;
	struct batch_cursor *cursor = &reader->cursor;
	struct copy_payload *copy = &cursor->copy;

	if (cursor->next_index >= arguments->count)
		return STEP_END;
	read_list_copy(reader);
	if (copy->bytes == UNREADABLE || !update_flags(arguments, cursor))
		return STEP_UNKNOWN;
	if (cursor->flags & HIP_FLAG_SWAP) {
		if (arguments->swap_sizes &&
		    read_array_word(arguments->swap_sizes, cursor->next_index) != copy->bytes)
			return STEP_UNKNOWN;
		cursor->is_reverse_pending = true;
	}
	cursor->next_index++;
	for (int i = 0; i < REGISTER_COUNT; i++)
		cursor->registers.value[i] += (layout->list_registers >> i & 1) * layout->list_stride;
	if (is_linear_loop(arguments) && copy->src.address == copy->dst.address) /* HIP skips the copy */
		return STEP_EMPTY;
	clear_indirect_endpoints(cursor, cursor->flags & HIP_FLAG_INDIRECT_SRC,
				 cursor->flags & HIP_FLAG_INDIRECT_DST);
	return STEP_ELEMENT;
}

/* Returns the product of the hsa_dim3_t at index in ranges. */
static __always_inline __u64 read_range_size(__u64 ranges, __u64 index)
{
	__u32 range[3];

	if (bpf_probe_read_user(range, sizeof(range), (void *)ranges + index * sizeof(range)))
		return UNREADABLE;
	return (__u64)range[0] * range[1] * range[2];
}

__noinline int read_operation_entry(struct batch_cursor *cursor)
{
	if (!cursor)
		return STEP_UNKNOWN;

	const struct hsa_operation *operation = &cursor->operation;
	struct copy_payload *copy = &cursor->copy;
	__u64 index = cursor->next_entry++;

	*copy = (struct copy_payload){
		.src.address = operation->src, .dst.address = operation->dst, .bytes = operation->size};
	cursor->src_agent = operation->src_agent;
	cursor->dst_agent = operation->dst_agent;
	if (!operation->entry_count) {
		if (operation->type == HSA_OPERATION_SWAP && operation->swap_size != operation->size)
			return STEP_UNKNOWN;
		return operation->size ? STEP_ELEMENT : STEP_EMPTY;
	}

	cursor->dst_agent = read_array_word(operation->dst_agent, index);
	if (operation->type == HSA_OPERATION_RECT) {
		copy->src.address = read_memory(operation->src + index * HSA_RECT_POINTER_SIZE, false);
		copy->dst.address = read_memory(operation->dst + index * HSA_RECT_POINTER_SIZE, false);
		copy->bytes = read_range_size(operation->size, index);
	} else {
		copy->dst.address = read_array_word(operation->dst, index);
		if (operation->type != HSA_OPERATION_BROADCAST) {
			copy->src.address = read_array_word(operation->src, index);
			copy->bytes = read_array_word(operation->size, index);
		}
	}
	if (copy->src.address == UNREADABLE || copy->dst.address == UNREADABLE || copy->bytes == UNREADABLE)
		return STEP_UNKNOWN;
	return STEP_ELEMENT;
}

__noinline int read_operation_element(struct batch_reader *reader)
{
	if (!reader)
		return STEP_UNKNOWN;

	struct batch_cursor *cursor = &reader->cursor;
	struct hsa_operation *operation = &cursor->operation;

	cursor->starts_operation = cursor->next_entry >= operation->entry_count;
	if (cursor->starts_operation) {
		if (cursor->next_index >= reader->arguments.count)
			return STEP_END;

		__u64 address = reader->arguments.operations + cursor->next_index++ * HSA_OPERATION_SIZE;

		if (bpf_probe_read_user(operation, sizeof(*operation), (void *)address) ||
		    operation->version != HSA_OPERATION_VERSION || operation->type > HSA_OPERATION_RECT)
			return STEP_UNKNOWN;
		cursor->next_entry = 0;
	}

	int step = read_operation_entry(cursor);
	__u16 type = operation->type;

	cursor->is_reverse_pending = type == HSA_OPERATION_SWAP;
	clear_indirect_endpoints(cursor,
				 type == HSA_OPERATION_INDIRECT_SRC || type == HSA_OPERATION_INDIRECT_BOTH,
				 type == HSA_OPERATION_INDIRECT_DST || type == HSA_OPERATION_INDIRECT_BOTH);
	return step;
}

static __always_inline void rewind_batch(struct batch_reader *reader)
{
	__builtin_memset(&reader->cursor, 0, sizeof(reader->cursor));
	reader->cursor.registers = reader->arguments.registers;
}

/* Advances the cursor to the next element, and returns a batch_step. A swap is two elements. */
__noinline int read_batch_element(struct batch_reader *reader)
{
	if (!reader)
		return STEP_UNKNOWN;

	struct batch_cursor *cursor = &reader->cursor;

	if (!cursor->is_reverse_pending)
		return reader->arguments.layout.format == BATCH_FORMAT_LISTS ? read_list_element(reader)
									     : read_operation_element(reader);

	struct endpoint src = cursor->copy.src;
	__u64 src_agent = cursor->src_agent;

	cursor->copy.src = cursor->copy.dst;
	cursor->copy.dst = src;
	cursor->src_agent = cursor->dst_agent;
	cursor->dst_agent = src_agent;
	cursor->is_reverse_pending = cursor->starts_operation = false;
	return STEP_ELEMENT;
}
