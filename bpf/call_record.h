/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The record of a call: the fields that every call has, and a payload for each kind of argument list. */
#pragma once

#include "collective.h"
#include "doorbell.h"
#include "range.h"
#include "submission.h"

enum __attribute__((packed)) payload_kind {
	PAYLOAD_NONE, /* the call has no argument of interest but its stream */
	PAYLOAD_COPY,
	PAYLOAD_EVENT,
	PAYLOAD_MEMORY,
	PAYLOAD_RANGE,
	PAYLOAD_DOORBELL,
	PAYLOAD_COLLECTIVE,
};

/* The kind of memory that a function's arguments or its name declare an endpoint to be. */
enum __attribute__((packed)) declared_memory {
	DECLARED_NONE,
	DECLARED_HOST,
	DECLARED_DEVICE,
	DECLARED_HANDLE, /* device memory whose address only the runtime knows */
};

struct endpoint {
	__u64 address;
	struct mapping mapping;
	enum declared_memory declared;
};

enum __attribute__((packed)) batch_role {
	BATCH_ROLE_NONE,
	BATCH_ROLE_CALL,    /* the batch call itself, which is not a copy; its elements are */
	BATCH_ROLE_ELEMENT, /* has the function and the times of its batch call, whose record follows */
};

/* The arguments of a copy. A fill or a prefetch has no source. */
struct copy_payload {
	struct endpoint src, dst;
	__u64 bytes;	       /* UNREADABLE if unknown */
	__u32 declared_kind;   /* the hipMemcpyKind or hsa_amd_copy_direction_t */
	__u16 operation_index; /* of an element of an HSA batch */
	enum batch_role batch_role;
	bool is_complete; /* the last HSA copy that this HIP call submitted had completed at its return */
	bool is_wrapped;  /* a counted HSA call came through a wrapper, so only its stack shows its caller */
	bool is_end_unprobed;	  /* sent at its entry; its end is its start, or 0 if it may fail */
	bool has_unsent_elements; /* a batch call may have enqueued elements that have no record */
	/* Sent only if it is set. If is_complete, it has the ticks of that last HSA copy. */
	struct submission submission;
};

/* The arguments of a call that records, waits for or destroys HIP events. */
struct event_payload {
	__u64 handles[2]; /* hipEvent_t or 0; only a kernel launch has two */
};

/* The arguments and results of a call that allocates, maps or frees memory. Those that it lacks are 0. */
struct memory_payload {
	struct endpoint start;
	__u64 size;
	__u64 handle;	/* hipMemGenericAllocationHandle_t */
	__u64 location; /* hipMemLocation */
	struct agent agent;
	__u32 allocation_loss_count; /* changes whenever a record of kind CALL_ALLOCATION has been lost */
};

/* The number of bytes that are sent of a payload, unless it has a submission or a text. */
#define SHORT_PAYLOAD_SIZE offsetof(struct copy_payload, submission)

_Static_assert(sizeof(struct memory_payload) <= SHORT_PAYLOAD_SIZE, "see get_record_size");
_Static_assert(sizeof(struct collective_payload) <= SHORT_PAYLOAD_SIZE, "see get_record_size");

struct call_record {
	struct record_header header;
	struct thread_identity thread;
	__u64 start;
	__u64 end;	    /* 0 if the call was not seen to return */
	__u64 parent_start; /* identifies the enclosing HIP or HSA call within the thread, or 0 */
	/* Likewise for the enclosing RCCL call, if that is reported. It does not make this call a nested one.
	 */
	__u64 collective_start;
	__u64 stream; /* a nested call has its parent's */
	struct stack_reference stack;
	__s32 status;
	__u32 loss_count;	/* changes whenever a record has been lost */
	__u32 range_loss_count; /* likewise for the records of kind CALL_RANGE */
	__u16 function;
	__u16 cpu;
	__u8 hip_major;	      /* of the HIP library that the call came through, or 0 */
	bool is_counted_copy; /* the call is included in the copy totals if it succeeds */
	bool is_in_batch;     /* the parent is a batch call */
	enum call_kind call_kind;
	enum payload_kind payload_kind;
	union {
		struct copy_payload copy;
		struct event_payload event;
		struct memory_payload memory;
		struct range_payload range;
		struct doorbell_payload doorbell;
		struct collective_payload collective;
	};
};

/* Returns the number of leading bytes of record that are sent. The others are zero. */
static __always_inline __u64 get_record_size(const struct call_record *record)
{
	const struct submission *submission = &record->copy.submission;

	if (record->payload_kind == PAYLOAD_COPY && (submission->signal || submission->state.end_ticks))
		return offsetof(struct call_record, copy) + sizeof(record->copy);
	if (record->payload_kind == PAYLOAD_RANGE &&
	    record->range.text[SHORT_PAYLOAD_SIZE - offsetof(struct range_payload, text)])
		return offsetof(struct call_record, range) + sizeof(record->range);
	return offsetof(struct call_record, copy) + SHORT_PAYLOAD_SIZE;
}

/* Looks up the mapping of endpoint unless it is known, so a failed lookup can be repeated at the exit. */
static __always_inline void locate_endpoint(struct mapping_cache *cache, struct endpoint *endpoint)
{
	if (endpoint->mapping.kind == MAPPING_UNKNOWN && endpoint->address &&
	    endpoint->declared != DECLARED_HANDLE)
		find_mapping(cache, endpoint->address, &endpoint->mapping);
}
