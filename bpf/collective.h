/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The arguments of an RCCL call, and the identity of its communicator. */
#pragma once

#include "operand.h"

#define MAX_SUMMED_RANKS 4096

/* Offsets in RCCL's private struct ncclComm. User space derives them from the library's code; 0 is unknown.
 */
struct communicator_layout {
	__u32 hash_offset, rank_offset, rank_count_offset;
};

struct collective_layout {
	struct operand communicator, data_type, peer;
	struct operand element_count; /* for a function that creates communicators, their number */
	bool has_count_per_rank;      /* element_count is the address of an array with one count per rank */
	struct communicator_layout fields;
};

/* A field is UNREADABLE if it is unknown, or if the function lacks it. */
struct collective_payload {
	__u64 communicator; /* the ncclComm_t */
	__u64 element_count, data_type, peer;
	__u64 hash, rank, rank_count;
};

struct count_sum {
	__u64 array_address, total;
};

static long add_element_count(__u64 index, struct count_sum *sum)
{
	__u64 element_count = read_memory(sum->array_address + index * sizeof(__u64), false);

	sum->total = element_count == UNREADABLE ? UNREADABLE : sum->total + element_count;
	return element_count == UNREADABLE;
}

/* Returns the sum of the rank_count values of type size_t at array_address, or UNREADABLE. */
static __always_inline __u64 sum_element_counts(__u64 array_address, __u64 rank_count)
{
	struct count_sum sum = {array_address};

	if (rank_count > MAX_SUMMED_RANKS)
		return UNREADABLE;
	bpf_loop(rank_count, add_element_count, &sum, 0);
	return sum.total;
}

static __always_inline __u64 read_communicator_field(__u64 communicator, __u32 offset, bool is_narrow)
{
	return offset && communicator != UNREADABLE ? read_memory(communicator + offset, is_narrow)
						    : UNREADABLE;
}

static __always_inline __u64 read_optional_operand(const struct operand *operand,
						   const struct registers *registers)
{
	return operand->kind == OPERAND_ABSENT ? UNREADABLE : evaluate_operand(operand, registers);
}

__noinline int read_collective_arguments(const struct collective_layout *layout,
					 const struct registers *registers,
					 struct collective_payload *collective)
{
	if (!layout || !collective)
		return 0;

	__u64 communicator = read_optional_operand(&layout->communicator, registers);

	collective->communicator = communicator;
	collective->element_count = read_optional_operand(&layout->element_count, registers);
	collective->data_type = read_optional_operand(&layout->data_type, registers);
	collective->peer = read_optional_operand(&layout->peer, registers);
	collective->hash = read_communicator_field(communicator, layout->fields.hash_offset, false);
	collective->rank = read_communicator_field(communicator, layout->fields.rank_offset, true);
	collective->rank_count =
		read_communicator_field(communicator, layout->fields.rank_count_offset, true);
	if (layout->has_count_per_rank)
		collective->element_count =
			sum_element_counts(collective->element_count, collective->rank_count);
	return 0;
}
