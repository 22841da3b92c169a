/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads the endpoints and the size of a copy from a traced function's arguments. */
#pragma once

#include "call_record.h"

#define HIP_MEMCPY_DEFAULT 4

/* Fields of HIP's array object. */
#define ARRAY_FORMAT_OFFSET 44
#define ARRAY_FORMAT_INT16 0x02
#define ARRAY_FORMAT_INT32 0x03
#define ARRAY_FORMAT_SIGNED_INT16 0x09
#define ARRAY_FORMAT_SIGNED_INT32 0x0a
#define ARRAY_FORMAT_HALF 0x10
#define ARRAY_FORMAT_FLOAT 0x20

/* The operands that give one endpoint. */
struct endpoint_layout {
	struct operand pointer;
	struct operand handle;	     /* an array or a symbol; if not null, it is the endpoint */
	struct operand type;	     /* if present, it selects one of the other operands */
	struct operand host_pointer; /* selected by host_type */
};

struct copy_layout {
	struct endpoint_layout src, dst;
	struct operand factors[3]; /* their product is the size; absent ones count as 1 */
	__u8 host_type, device_type, handle_type;
	bool counts_elements; /* the size is in elements if an endpoint is an array */
};

/* Sets endpoint from the given operands, which are part of layout. */
static __always_inline void read_endpoint(const struct copy_layout *layout,
					  const struct endpoint_layout *operands,
					  const struct registers *registers, struct endpoint *endpoint)
{
	*endpoint = (struct endpoint){};
	if (operands->type.kind != OPERAND_ABSENT) {
		__u64 type = read_operand(&operands->type, registers);

		if (type == layout->host_type)
			endpoint->declared = DECLARED_HOST;
		else if (type == layout->device_type)
			endpoint->declared = DECLARED_DEVICE;
		else if (type == layout->handle_type)
			endpoint->declared = DECLARED_HANDLE;
	} else if (read_operand(&operands->handle, registers)) {
		endpoint->declared = DECLARED_HANDLE;
	}

	if (endpoint->declared == DECLARED_HANDLE)
		endpoint->address = read_operand(&operands->handle, registers);
	else
		endpoint->address = read_operand(endpoint->declared == DECLARED_HOST ? &operands->host_pointer
										     : &operands->pointer,
						 registers);
	if (endpoint->address == UNREADABLE)
		*endpoint = (struct endpoint){};
}

/* Returns the bytes in one element of the hipArray_t array, or UNREADABLE. */
static __always_inline __u64 read_array_element_size(__u64 array)
{
	struct {
		__u32 format;
		__u32 channels;
	} element;

	if (bpf_probe_read_user(&element, sizeof(element), (void *)array + ARRAY_FORMAT_OFFSET))
		return UNREADABLE;
	switch (element.format) {
	case ARRAY_FORMAT_INT16:
	case ARRAY_FORMAT_SIGNED_INT16:
	case ARRAY_FORMAT_HALF:
		return element.channels * 2ULL;
	case ARRAY_FORMAT_INT32:
	case ARRAY_FORMAT_SIGNED_INT32:
	case ARRAY_FORMAT_FLOAT:
		return element.channels * 4ULL;
	default:
		return element.channels;
	}
}

/* Returns the size in bytes of copy, whose endpoints are set, or UNREADABLE. */
static __always_inline __u64 read_copy_size(const struct copy_layout *layout,
					    const struct registers *registers,
					    const struct copy_payload *copy)
{
	__u64 size = 1;

	if (layout->factors[0].kind == OPERAND_ABSENT)
		return UNREADABLE;
	if (layout->counts_elements && copy->dst.declared == DECLARED_HANDLE)
		size = read_array_element_size(copy->dst.address);
	else if (layout->counts_elements && copy->src.declared == DECLARED_HANDLE)
		size = read_array_element_size(copy->src.address);

	for (int i = 0; i < 3 && size != UNREADABLE && layout->factors[i].kind != OPERAND_ABSENT; i++) {
		__u64 factor = read_operand(&layout->factors[i], registers);

		size = factor == UNREADABLE ? UNREADABLE : size * factor;
	}
	return size;
}

static __always_inline void read_single_copy(const struct copy_layout *layout,
					     const struct registers *registers, struct copy_payload *copy)
{
	read_endpoint(layout, &layout->src, registers, &copy->src);
	read_endpoint(layout, &layout->dst, registers, &copy->dst);
	copy->bytes = read_copy_size(layout, registers, copy);
}
