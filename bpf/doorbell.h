/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The arguments of a store to an AQL queue's doorbell signal. Every kernel launch makes one, and unlike the
 * launch function's arguments, they identify the packet.
 */
#pragma once

#include "operand.h"

#define SIGNAL_KIND_DOORBELL -1
#define PACKET_TYPE_INVALID 1
#define PACKET_TYPE_DISPATCH 2
#define PACKET_SIZE 64

struct doorbell_layout {
	struct operand signal, packet_index;
};

struct doorbell_payload {
	__u64 queue_id;	       /* unique within the process */
	__u64 packet_index;    /* of the last packet that was written */
	__u16 parent_function; /* set if the record has a parent */
	bool is_doorbell;      /* otherwise the signal is an ordinary one, and the other fields are 0 */
	bool is_dispatch;      /* the packet is a kernel dispatch */
};

struct hsa_queue {
	__u64 type_and_features, ring, doorbell;
	__u32 packet_count;
	__u64 id;
};

/* Returns true if the packet at packet_index of queue is a kernel dispatch. */
static __always_inline bool is_dispatch_packet(const struct hsa_queue *queue, __u64 packet_index)
{
	__u64 address = queue->ring + (packet_index & (queue->packet_count - 1)) * PACKET_SIZE;
	struct {
		__u8 type, flags;
		__u16 setup, workgroup_width;
	} packet;

	if (bpf_probe_read_user(&packet, sizeof(packet), (void *)address))
		return false;
	/* A busy GPU can consume the packet first. A barrier packet has 0 at the offset of the width. */
	return packet.type == PACKET_TYPE_DISPATCH ||
	       (packet.type == PACKET_TYPE_INVALID && packet.workgroup_width);
}

/* Fills in the zeroed doorbell from the arguments that layout describes. */
__noinline int read_doorbell_arguments(const struct doorbell_layout *layout,
				       const struct registers *registers, struct doorbell_payload *doorbell)
{
	struct {
		__s64 kind;
		__u64 unused[5];
		__u64 queue;
	} signal;
	struct hsa_queue queue;

	if (!layout || !doorbell ||
	    bpf_probe_read_user(&signal, sizeof(signal),
				(void *)evaluate_operand(&layout->signal, registers)) ||
	    signal.kind != SIGNAL_KIND_DOORBELL ||
	    bpf_probe_read_user(&queue, sizeof(queue), (void *)signal.queue))
		return 0;
	doorbell->queue_id = queue.id;
	doorbell->packet_index = evaluate_operand(&layout->packet_index, registers);
	doorbell->is_doorbell = true;
	doorbell->is_dispatch = is_dispatch_packet(&queue, doorbell->packet_index);
	return 0;
}
